"""The settings that are pre-registered: fixed and hashed at FREEZE, before any AUDIT problem is seen."""

import hashlib
import json
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, field_validator

Share = Annotated[float, Field(gt=0, lt=1)]
Method = Literal["exact", "paper"]
RESIDUAL = "hook_resid_post"  # the hook point that SELECT and AUDIT patch
METHODS: tuple[Method, ...] = ("exact", "paper")


class Record(BaseModel):
    """A frozen part of a file. An unknown key is refused, never skipped."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Hook(Record):
    """Where and for how long to patch: one layer, for steps 1 to `k`."""

    layer: NonNegativeInt
    k: PositiveInt

    def __str__(self) -> str:
        return f"layer {self.layer}, K = {self.k}"


class Protocol(Record):
    """Every setting of an audit. The defaults are the paper's.

    >>> Protocol(ks=[4, 1]).ks
    (1, 4)
    """

    n_select: int = Field(30, ge=2, description="Problems in the SELECT cohort.")
    n_audit: PositiveInt = Field(100, description="Problems in the AUDIT cohort.")
    layers: tuple[NonNegativeInt, ...] | None = Field(
        None, min_length=1, description="Layers to sweep. Default: every other layer, and the last."
    )
    ks: tuple[PositiveInt, ...] = Field((1, 2, 4, 8, 16), min_length=1, description="Patch lengths to sweep.")
    max_new_tokens: PositiveInt | None = Field(
        None, description="Cap on each run's tokens. Default: 300, and 350 for MATH-500."
    )
    tau: Share = Field(0.30, description="A layer is in the band when its recovery reaches this.")
    delta: Share = Field(0.25, description="The practical margin for source contrasts.")
    alpha_sel: Share = Field(0.05, description="Type-I budget of SELECT.")
    alpha_audit: float = Field(0.15, gt=0, lt=0.5, description="Type-I budget of AUDIT, over its three axes.")
    alpha_exploratory: Share = Field(0.20, description="Corrected p up to which localization is exploratory.")
    min_audit: PositiveInt = Field(
        20, description="With fewer AUDIT problems the identity label is exploratory."
    )
    resamples: int = Field(
        5000, ge=100, le=1_000_000, description="Permutations, splits and bootstrap resamples."
    )
    draws: int = Field(3, ge=1, le=100, description="Draws of the random source for each problem.")
    seed: NonNegativeInt = Field(0, description="Orders the pools and seeds all noise and resampling.")
    method: Method = Field("exact", description="Whose tests and bounds decide the labels.")
    hook: Hook | None = Field(None, description="A pre-registered hook, frozen whatever SELECT finds.")

    @field_validator("layers", "ks")
    @classmethod
    def _sort(cls, values: tuple[int, ...] | None) -> tuple[int, ...] | None:
        return None if values is None else tuple(sorted(set(values)))

    def digest(self, hook: Hook) -> str:
        """The hash written at FREEZE: of these settings together with the frozen hook."""
        frozen = {"protocol": self.model_dump(mode="json"), "hook": hook.model_dump()}
        return hashlib.sha256(json.dumps(frozen, sort_keys=True).encode()).hexdigest()
