"""OpenAI Responses, with nothing stored at the vendor."""

from regnexe_core.models.chat.request import headers
from regnexe_core.models.protocol import WireProtocol
from regnexe_core.models.responses.reply import ResponsesReader
from regnexe_core.models.responses.request import encode

PROTOCOL = WireProtocol("/responses", headers, encode, ResponsesReader)
