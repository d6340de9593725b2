"""The vendors that can be picked by name."""

import os
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from regnexe_core.models.http_model import LLMModel, ModelType
from regnexe_core.models.model import Model
from regnexe_core.models.protocols.base import Quirks, Settings


class Vendor(StrEnum):
    ALIYUN = auto()
    ANTHROPIC = auto()
    DEEPSEEK = auto()
    DOUBAO = auto()
    GEMINI = auto()
    HUNYUAN = auto()
    LINGYI = auto()
    MIMO = auto()
    MINIMAX = auto()
    MOONSHOT = auto()
    OLLAMA = auto()
    OPENAI = auto()
    OPENROUTER = auto()
    QIANFAN = auto()
    STEPFUN = auto()
    ZHIPU = auto()


@dataclass(frozen=True)
class VendorSpec:
    """A vendor's facts. Call it with a model's name and settings to get that model."""

    name: str
    base_url: str
    usual_key_variables: tuple[str, ...] = ()
    quirks: Quirks = field(default_factory=Quirks)
    model_type: ModelType = ModelType.OPENAI
    needs_key: bool = True
    base_url_by_key_prefix: tuple[tuple[str, str], ...] = ()

    @property
    def key_variables(self) -> tuple[str, ...]:
        return (f"{self._prefix}_KEY", *self.usual_key_variables)

    @property
    def _prefix(self) -> str:
        return self.name.upper().replace("-", "_")

    def __call__(
        self,
        model_name: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        model_type: ModelType | str | None = None,
        **settings: Any,
    ) -> Model:
        return LLMModel(
            model_type or self.model_type,
            base_url or os.environ.get(f"{self._prefix}_BASE_URL", "").strip() or self._own_base_url(api_key),
            model_name,
            api_key,
            Settings.of(settings),
            quirks=self.quirks,
            key_variables=self.key_variables,
            needs_key=self.needs_key,
        )

    def _own_base_url(self, api_key: str | None) -> str:
        key = (api_key or next(filter(None, map(os.environ.get, self.key_variables)), "")).strip()
        return next((url for prefix, url in self.base_url_by_key_prefix if key.startswith(prefix)), self.base_url)


_THINKS = Quirks(needs_reasoning_field=True)

VENDORS: dict[str, VendorSpec] = {
    str(spec.name): spec
    for spec in (
        VendorSpec(Vendor.ALIYUN, "https://dashscope.aliyuncs.com/compatible-mode/v1", ("DASHSCOPE_API_KEY",)),
        VendorSpec(
            Vendor.ANTHROPIC, "https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",), model_type=ModelType.ANTHROPIC
        ),
        VendorSpec(Vendor.DEEPSEEK, "https://api.deepseek.com/v1", ("DEEPSEEK_API_KEY",), _THINKS),
        VendorSpec(Vendor.DOUBAO, "https://ark.cn-beijing.volces.com/api/v3", ("ARK_API_KEY",)),
        VendorSpec(Vendor.GEMINI, "https://generativelanguage.googleapis.com/v1beta/openai", ("GEMINI_API_KEY",)),
        VendorSpec(Vendor.HUNYUAN, "https://api.hunyuan.cloud.tencent.com/v1", ("HUNYUAN_API_KEY",)),
        VendorSpec(Vendor.LINGYI, "https://api.lingyiwanwu.com/v1", ("LINGYI_API_KEY",)),
        VendorSpec(
            Vendor.MIMO,
            "https://api.xiaomimimo.com/v1",
            ("MIMO_API_KEY",),
            Quirks(needs_reasoning_field=True, needs_text_beside_calls=True),
            base_url_by_key_prefix=(("tp-", "https://token-plan-cn.xiaomimimo.com/v1"),),
        ),
        VendorSpec(
            Vendor.MINIMAX, "https://api.minimaxi.com/v1", ("MINIMAX_API_KEY",), Quirks(one_system_message=True)
        ),
        VendorSpec(Vendor.MOONSHOT, "https://api.moonshot.cn/v1", ("MOONSHOT_API_KEY",), _THINKS),
        VendorSpec(Vendor.OLLAMA, "http://localhost:11434/v1", ("OLLAMA_API_KEY",), needs_key=False),
        VendorSpec(
            Vendor.OPENAI,
            "https://api.openai.com/v1",
            ("OPENAI_API_KEY",),
            Quirks(max_tokens_field="max_completion_tokens", takes_output_schema=True),
        ),
        VendorSpec(Vendor.OPENROUTER, "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
        VendorSpec(Vendor.QIANFAN, "https://qianfan.baidubce.com/v2", ("QIANFAN_BEARER_TOKEN",)),
        VendorSpec(Vendor.STEPFUN, "https://api.stepfun.com/v1", ("STEP_API_KEY",)),
        VendorSpec(Vendor.ZHIPU, "https://open.bigmodel.cn/api/paas/v4", ("ZAI_API_KEY", "ZHIPUAI_API_KEY")),
    )
}


def environment_without_keys() -> dict[str, str]:
    """For subprocesses: without the keys of models, stores and engines, or our settings, which hold secrets too."""
    keys = {name for vendor in VENDORS.values() for name in vendor.key_variables}
    keys |= {"PGPASSWORD", "TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA"}
    return {name: value for name, value in os.environ.items() if name not in keys and not name.startswith("REGNEXE_")}
