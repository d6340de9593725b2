"""Get a validated object in place of text. An answer that does not fit goes back to the model with the reason."""

from datetime import date

from pydantic import BaseModel

from regnexe_core import RegnexeAgentBuilder


class Invoice(BaseModel):
    customer: str
    euros: float
    due: date


if __name__ == "__main__":
    with RegnexeAgentBuilder().build() as agent:
        result = agent.invoke("Acme owes us 120.50 euros by the first of May 2030.", output_type=Invoice)
        result.raise_for_status()
        print(repr(result.output))
