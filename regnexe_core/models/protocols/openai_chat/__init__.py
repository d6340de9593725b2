"""OpenAI Chat Completions, which most vendors speak."""

from regnexe_core.models.protocols.base import WireProtocol
from regnexe_core.models.protocols.openai_chat.reply import ChatReader
from regnexe_core.models.protocols.openai_chat.request import encode, headers

PROTOCOL = WireProtocol("/chat/completions", headers, encode, ChatReader)
