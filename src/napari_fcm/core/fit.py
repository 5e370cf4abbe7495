"""A fit: all that is needed to label an image, or any block of it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_fcm.core.conditioning import bias
from napari_fcm.core.conditioning import noise as noises
from napari_fcm.core.conditioning.polynomial import Positions
from napari_fcm.core.conditioning.scaling import Scaling
from napari_fcm.core.coupling import Coupling
from napari_fcm.core.distances import centre_gaps, squared_distances
from napari_fcm.core.guide import Guide
from napari_fcm.core.kernels import sweep
from napari_fcm.core.methods import METHODS, Method, Terms, blend
from napari_fcm.core.settings import Settings
from napari_fcm.core.solver import hold_still, iterate
from napari_fcm.core.sweeper import Classes, Sweeper
from napari_fcm.core.threads import chunks, parallel_map, voxel_by_voxel
from napari_fcm.core.types import Array, Job, Progress
from napari_fcm.core.voxels import Neighbourhood, Voxels, pack

_SIGMA_OF_RANGE = 0.6
# Of the smallest squared gap between centres. Without it, a voxel that lies on any centre would be
# sure of its class, however narrowly the priors had chosen that.
_FLOOR_UNDER_PRIORS = 0.02


@dataclass(frozen=True)
class Conditioning:
    """What is measured on an image before any class is sought."""

    settings: Settings
    scaling: Scaling
    noise: noises.Noise
    field: bias.BiasField | None = None

    @property
    def method(self) -> Method:
        return METHODS[self.settings.method]

    def corrected_terms(self, voxels: Voxels, positions: Positions, guide: Guide | None) -> Terms:
        if guide is not None and self.settings.bias:
            zero = self.scaling.to_scaled(guide.zero)
            voxels = bias.removed(voxels, guide.gain(voxels.mask, positions), zero)
        elif self.field is not None:
            gain = pack(self.field.gain(positions), voxels.mask)
            voxels = bias.removed(voxels, gain, self.scaling.zero)
        return self.method.terms(voxels, self.settings)

    def terms(self, raw: Voxels, positions: Positions, guide: Guide | None) -> Job[Terms]:
        """The images that the costs are computed on."""
        voxels = raw.holding(self.scaling.scaled(raw.values))
        if self.method.denoise:
            voxels = yield from self.method.denoise(voxels, self.noise, self.settings.smoothing)
        return self.corrected_terms(voxels, positions, guide)

    def coupling(self, neighbourhood: Neighbourhood) -> Coupling | None:
        couple = self.method.coupling
        return None if couple is None else couple(neighbourhood, self.settings, self.noise.variance)

    def sweeper(self, terms: Terms, where: Voxels | None = None, **costs: Any) -> Sweeper:
        """A sweeper for this method. Without `where`, voxels have no neighbours."""
        sigma = None
        if self.method.gaussian_kernel:
            given = self.settings.sigma
            sigma = _SIGMA_OF_RANGE if given is None else given / float(self.scaling.scale[0])
        if where is None:
            return Sweeper(terms, self.settings, sigma=sigma)
        coupling = self.coupling(where.neighbourhood)
        return Sweeper(
            terms, self.settings, sigma=sigma, mask=where.mask, coupling=coupling, **costs
        )

    def finished(self, u: Array, where: Voxels) -> Array:
        finish = self.method.finish
        return u if finish is None else finish(where.holding(u), self.settings)


@dataclass(frozen=True)
class Fit:
    conditioning: Conditioning
    classes: Classes  # in label order; its handicap is what examples taught
    sample: Array  # (channels, count) of the scaled image, as the classes see it
    objectives: tuple[float, ...]  # one per iteration, in the image's units
    converged: bool

    @property
    def settings(self) -> Settings:
        return self.conditioning.settings

    def with_settings(self, settings: Settings) -> Fit:
        """The same fit under settings that differ only in what acts after a fit."""
        return replace(self, conditioning=replace(self.conditioning, settings=settings))

    @property
    def balanced(self) -> Classes:
        """The classes, with the user's balance added to what examples taught."""
        if not any(self.settings.balance):
            return self.classes
        taught = 0 if self.classes.handicap is None else self.classes.handicap
        units = centre_gaps(self.classes.centres, self.classes.metric)
        return replace(self.classes, handicap=taught - np.array(self.settings.balance) * units)

    def _vote(self, neighbourhood: Neighbourhood) -> tuple[Coupling | None, float]:
        vote, settings = self.conditioning.method.vote, self.settings
        if vote is None or settings.uses("mixed"):
            return None, 0
        return vote(
            neighbourhood, self.conditioning.noise, self.classes.centres, settings.smoothing
        )

    def halo(self, neighbourhood: Neighbourhood) -> tuple[int, ...]:
        """How many voxels around a block, per axis, its memberships depend on."""
        conditioning = self.conditioning
        reach = conditioning.method.reach * self.settings.radius
        reach += 2 * self.settings.uses("bright_rim")
        if conditioning.method.denoise:
            reach += noises.denoising_reach(neighbourhood, conditioning.noise)
        if vote := self._vote(neighbourhood)[0]:
            reach += noises.vote_rounds(vote) * int(vote.shifts.max())
        return tuple(
            reach if radius else 0 for radius in neighbourhood.radii(max(self.settings.radius, 3))
        )

    def _bounded(self, terms: Terms) -> Terms:
        centres = self.classes.centres.astype(np.float32)
        if not self.conditioning.method.bounded or centres.shape[1] > 1:
            return terms
        low, high = centres.min(), centres.max()
        handicap = self.balanced.handicap
        if handicap is not None:  # A border may have been moved beyond a centre.
            gap = np.sqrt(centre_gaps(centres).min())
            beyond = np.float32(max(np.ptp(handicap) / gap - gap, 0))
            low, high = low - beyond, high + beyond
        return [(weight, np.clip(values, low, high)) for weight, values in terms]

    def pointwise(self, values: Array) -> Array:
        """The memberships of scaled values whose neighbours are all like themselves."""
        sweeper = self.conditioning.sweeper(self._bounded([(1, values.astype(np.float32))]))
        sweeper.step(self.balanced)
        return sweeper.take_memberships()

    def _priors(self, terms: Terms, costs: Array) -> Array:
        """What must be added to the distances, for them to become a guide's `costs`."""
        centres = self.classes.centres
        return voxel_by_voxel(
            lambda values, whole: whole - squared_distances(values, centres), blend(terms), costs
        )

    def memberships(self, terms: Terms, where: Voxels, costs: Array | None) -> Job[Array]:
        """Packed memberships for these classes, which stay as they are. `costs` are a guide's."""
        yield Progress("Labelling")
        terms, settings = self._bounded(terms), self.settings
        vote, floor = self._vote(where.neighbourhood)
        priors = None
        if costs is not None:
            priors = self._priors(terms, costs)
            floor += _FLOOR_UNDER_PRIORS * float(centre_gaps(self.classes.centres).min())
        if vote is None:
            sweeper = self.conditioning.sweeper(terms, where, floor=floor, priors=priors)
            rounds = settings.max_iter if self.conditioning.method.coupling else 1
        else:
            sweeper = Sweeper(
                terms, settings, floor=floor, mask=where.mask, coupling=vote, priors=priors
            )
            rounds = noises.vote_rounds(vote)
        until = {"stop": "memberships", "max_iter": rounds, "tol": 0 if vote else settings.tol}
        yield from iterate(
            sweeper, self.balanced, settings.model_copy(update=until), hold_still, "Labelling"
        )
        return self.conditioning.finished(sweeper.take_memberships(), where)


def strongest(u: Array) -> Array:
    """The label, from 1, of each voxel's largest membership."""
    labels, u = np.empty(u.shape[1], np.uint8), np.ascontiguousarray(u)

    def work(part: slice) -> None:
        sweep.strongest(u, part.start, labels[part], np.empty(part.stop - part.start, np.float32))

    parallel_map(work, chunks(len(labels), 1 << 17))
    return labels
