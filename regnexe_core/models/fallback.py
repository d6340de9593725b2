"""Models that take over from one another."""

from collections.abc import Sequence

from regnexe_core.errors import ContextTooLongError, ModelError, ModelSetupError
from regnexe_core.models.messages import Reply
from regnexe_core.models.model import Model, ModelRequest
from regnexe_core.models.prices import has_price, priced


def with_fallbacks(model: Model, fallbacks: Sequence[Model]) -> Model:
    if isinstance(fallbacks, str | Model) or not all(isinstance(each, Model) for each in fallbacks):
        raise ModelSetupError(
            "fallbacks is a list of models. Make each with ModelProvider().resolve or LLMModel.create."
        )
    return _Chain([model, *fallbacks]) if fallbacks else model


class _Chain(Model):
    """Every request starts with the first model, so a vendor that has recovered is used again."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._models = models
        self.name, self.origin, self.context_window = models[0].name, models[0].origin, models[0].context_window
        self.reads = models[0].reads
        self.price = models[0].price if all(map(has_price, models)) else None

    def __repr__(self) -> str:
        return " or ".join(map(repr, self._models))

    async def complete(self, request: ModelRequest) -> Reply:
        errors: list[ModelError] = []
        for model in self._models:
            if errors:
                request.on_delta("model_retried", f"{errors[-1]} {model.name!r} takes over.")
            try:
                return priced(model, await model.complete(request))
            except ModelError as error:
                # Neither passes with time: one is for the user to mend, and the other for the loop.
                if not errors and isinstance(error, ModelSetupError | ContextTooLongError):
                    raise
                errors.append(error)
        raise type(errors[0])("\n".join(map(str, errors)), status=errors[0].status)

    async def aclose(self) -> None:
        for model in self._models:
            await model.aclose()
