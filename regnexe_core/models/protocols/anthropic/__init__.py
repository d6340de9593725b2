"""Anthropic Messages."""

from regnexe_core.models.protocols.anthropic.reply import MessagesReader
from regnexe_core.models.protocols.anthropic.request import encode, headers
from regnexe_core.models.protocols.base import WireProtocol

PROTOCOL = WireProtocol("/messages", headers, encode, MessagesReader)
