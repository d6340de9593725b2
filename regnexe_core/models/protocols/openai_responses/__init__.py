"""OpenAI Responses, with nothing stored at the vendor."""

from regnexe_core.models.protocols.base import WireProtocol
from regnexe_core.models.protocols.openai_chat.request import headers
from regnexe_core.models.protocols.openai_responses.reply import ResponsesReader
from regnexe_core.models.protocols.openai_responses.request import encode

PROTOCOL = WireProtocol("/responses", headers, encode, ResponsesReader)
