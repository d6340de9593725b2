import json
import re
import sys
from collections import Counter

arguments = json.load(sys.stdin)
words = Counter(re.findall(r"\w+", arguments["text"].lower()))
print(json.dumps(dict(words.most_common(arguments["limit"]))))
