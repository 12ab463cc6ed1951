"""A blend under a loader's settings: its sources' plans, and how their units make steps."""

from __future__ import annotations

from dataclasses import replace

from ..._digest import digest
from ..._errors import Error, warn
from ..._planning.census import Census
from ..._planning.measuring import Measure
from ..._planning.plan import Plan, Settings, Shapes
from ..._planning.policies import Chunk
from ..._planning.policy import Form
from ..._schema import is_variable
from ..._sources.keeping import kept_census
from ..._sources.mixed import census_of
from ..._sources.source import Purpose, Source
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
        joined = replace(census_of(blend._joined), counted=blend._by)
        ingredients = _ingredients(blend, joined, alone, is_by_rows=rows is not None)
        shared = _cut_in_all(ingredients)
        if shared is not None:
            ingredients = _ingredients(blend, replace(joined, alike=shared), alone, is_by_rows=rows is not None)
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
        if isinstance(policy, Chunk) and blend._by not in (None, *self._assembly.form.cut):
            raise Error(
                f"Under Chunk a blend counts the tokens of its rows, but by={blend._by!r} is not cut into those."
            )
        self._planned = PlannedBlend(blend, options, ingredients, self._assembly, measure, self.settings)
        self._whole_run = BlendCourse(self._planned, 0, 0, None)

    def __len__(self) -> int:
        return len(self._whole_run)

    def fingerprint(self, purpose: Purpose = "state") -> str:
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
        if mark is None:
            return BlendCourse(self._planned, epoch, step, None)
        own = expected(mark, BlendMark)
        self._check_counts_alike(own)
        return BlendCourse(self._planned, epoch, step, own)

    def _check_counts_alike(self, mark: BlendMark) -> None:
        """The tokens so far, and so the run's stages and its end, are in the feature that was counted then."""
        before = mark.by or self._planned.implied_feature
        now = self._planned.measure.name
        if before == now:
            return
        if self._planned.blend._by is None:
            raise Error(
                f"The state's run counted the tokens of {before!r}, but this one would count {now!r}. To go on as "
                f"before, pass by={before!r} to blend(). To change, pass by={now!r}."
            )
        warn(f"The {mark.now.tokens:,} tokens so far were of {before!r}. From here on, those of {now!r} are counted.")


def _ingredients(blend: Blend, joined: Census, settings: Settings, is_by_rows: bool) -> list[Ingredient]:
    """They are sorted by name, so that the order in which they are given changes nothing."""
    ingredients = []
    first = 0
    for origin, (name, source) in enumerate(blend._sources.items()):
        check_stop()
        try:
            census = replace(
                kept_census(source),
                schema=joined.schema,
                is_computed=joined.is_computed,
                unbounded=joined.unbounded,
                alike=joined.alike,
                counted=joined.counted,
            )
            plan = Plan.of(census, settings, always_cuts=True)
        except Error as error:
            raise Error(f"Source {name!r}: {error}") from None
        ingredients.append(Ingredient(name, source, origin, first, plan, is_by_rows))
        first += len(source)
    return sorted(ingredients, key=lambda each: each.name)


def _cut_in_all(ingredients: list[Ingredient]) -> tuple[str, ...] | None:
    """The features that all sources cut, if some also cut one of a fixed length, which their own equal by chance."""
    cuts = [each.plan.form.cut for each in ingredients]
    shared = tuple(name for name in cuts[0] if all(name in cut for cut in cuts))
    others = {name for cut in cuts for name in cut if name not in shared}
    schema = ingredients[0].plan.whole.schema
    return shared if others and not any(is_variable(schema[name]) for name in others) else None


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
