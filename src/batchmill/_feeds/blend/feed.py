"""A blend under a loader's settings: its sources' plans, and how their units make steps."""

from __future__ import annotations

from dataclasses import replace

from ..._digest import digest
from ..._errors import Error
from ..._planning.measuring import Measure
from ..._planning.plan import Plan, Settings, Shapes
from ..._planning.policy import Form
from ..._sources.keeping import kept_census
from ..._sources.mixed import census_of
from ..._sources.source import Source
from ..._threads import check_stop
from ..feed import FeedOptions
from ..marks import BlendMark, Mark, expected, settings_digest
from .assembling import Assembly
from .course import BlendCourse, PlannedBlend
from .passes import Ingredient
from .recipe import Blend


class BlendFeed:
    is_one_run = True

    def __init__(self, blend: Blend, options: FeedOptions) -> None:
        policy, lanes = options.settings.policy, options.settings.lanes
        unit_policy, rows = Assembly.unit_of(policy)
        is_by_steps = getattr(policy, "shapes", None) is not None
        # Every pass is whole, so nothing is dropped as a remainder.
        alone = Settings(
            unit_policy, lanes if is_by_steps else 1, "keep" if options.settings.remainder == "keep" else "pad"
        )
        joined = census_of(blend._joined)
        ingredients, first = [], 0
        for origin, (name, source) in enumerate(blend._sources.items()):
            check_stop()
            try:
                census = replace(
                    kept_census(source),
                    schema=joined.schema,
                    is_computed=joined.is_computed,
                    unbounded=joined.unbounded,
                )
                plan = Plan.of(census, alone, always_cuts=True)
            except Error as error:
                raise Error(f"Source {name!r}: {error}") from None
            ingredients.append(Ingredient(name, source, origin, first, plan, is_by_rows=rows is not None))
            first += len(source)
        ingredients.sort(key=lambda each: each.name)  # so that the order in which they are given changes nothing
        _check(ingredients, blend)
        self._plans = [each.plan for each in ingredients if len(each.plan)]
        segments = max(plan.segments for plan in self._plans)
        self._assembly = Assembly(lanes, rows, is_by_steps, self._plans[0].form, segments)
        self.settings = digest(
            [
                settings_digest(options.settings),
                [[each.name, each.unit_tokens] for each in ingredients],
                blend._stages,
                blend._tokens,
            ]
        )
        measure = Measure.of(joined, policy)
        self._planned = PlannedBlend(blend, options, ingredients, self._assembly, measure, self.settings)
        self._whole_run = BlendCourse(self._planned, 0, 0, None)

    def __len__(self) -> int:
        return len(self._whole_run)

    def fingerprint(self) -> str:
        return "blend"  # Each source has its own in the mark.

    def preview(self) -> tuple[Source, Form]:
        return self._planned.blend._joined, self._assembly.form

    def shapes(self) -> Shapes | None:
        schema, rows = self._planned.blend._joined.schema, self._assembly.rows
        if rows is not None:
            return self._assembly.shapes(self._plans[0], schema)
        each = [plan.shapes([schema]) for plan in self._plans]
        return None if None in each else list({str(shapes): shapes for own in each for shapes in own or ()}.values())

    def course(self, epoch: int, step: int = 0, mark: Mark | None = None) -> BlendCourse:
        if not epoch and mark is None:
            return self._whole_run
        return BlendCourse(self._planned, epoch, step, None if mark is None else expected(mark, BlendMark))


def _check(ingredients: list[Ingredient], blend: Blend) -> None:
    used = [each for each in ingredients if any(stage.shares.get(each.name) for stage in blend._stages)]
    for each in used:
        if not each.unit_tokens:
            raise Error(f"Source {each.name!r} has a weight, but no tokens that the policy keeps.")
    for each in ingredients:
        if len(each.plan) and (cut := each.plan.form.cut) != used[0].plan.form.cut:
            raise Error(
                f"Source {each.name!r} has {list(cut)} of equal length, but {used[0].name!r} has "
                f"{list(used[0].plan.form.cut)}, so they cannot be cut alike."
            )
