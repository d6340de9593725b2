"""OpenAI Chat Completions, which most vendors speak."""

from regnexe_core.models.chat.reply import ChatReader
from regnexe_core.models.chat.request import encode, headers
from regnexe_core.models.protocol import WireProtocol

PROTOCOL = WireProtocol("/chat/completions", headers, encode, ChatReader)
