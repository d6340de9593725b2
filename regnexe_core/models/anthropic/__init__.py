"""Anthropic Messages."""

from regnexe_core.models.anthropic.reply import MessagesReader
from regnexe_core.models.anthropic.request import encode, headers
from regnexe_core.models.protocol import WireProtocol

PROTOCOL = WireProtocol("/messages", headers, encode, MessagesReader)
