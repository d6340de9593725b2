"""Regnexe, with its default settings. The variant "sqlite" journals to a file."""

from regnexe_core import LLMModel, ModelType, RegnexeAgentBuilder

from . import API_KEY, MAX_STEPS, VARIANT, OnText, Run, Tool


def build(tools: list[Tool], base_url: str, model: str) -> Run:
    llm = LLMModel.create(ModelType.OPENAI, base_url, model, API_KEY)
    builder = RegnexeAgentBuilder().with_model(llm).with_tool(*tools).with_limits(max_steps=MAX_STEPS)
    if VARIANT == "sqlite":
        builder = builder.with_store("sqlite:///sessions.db")
    agent = builder.build()

    async def run(goal: str, on_text: OnText) -> str:
        if on_text is None:
            return str((await agent.ainvoke(goal)).final_text)
        async for event in agent.astream(goal):
            if event.type == "text_delta":
                on_text(event.data["text"])
        return str(event.data["result"].final_text)

    return run
