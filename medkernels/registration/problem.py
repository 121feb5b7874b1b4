"""A model and its cost terms, as an optimiser sees them."""

from collections.abc import Sequence

from medkernels.registration.backend import Backend
from medkernels.registration.models import Model
from medkernels.registration.optimizers import Problem
from medkernels.registration.terms import Term
from medkernels.registration.terms.similarity import Similarity

QUICK_VOXELS = 2**20  # a GPU evaluates these in about the time that a few round trips to it take


def sum_of_terms(backend: Backend, model: Model, similarity: Similarity, penalties: Sequence[Term] = ()) -> Problem:
    """A frozen similarity plus penalties. The tally's last place is for the penalties and the model's own prior."""
    worth = similarity.worth
    tally = backend.zeros(worth.shape[1:], "int64")

    def evaluate() -> None:
        model.forward()
        similarity.enqueue(model.coefficients, model.by_coefficients, tally)
        for term in penalties:
            term.enqueue(model.coefficients, model.by_coefficients, tally[-1:])
        model.backward(tally[-1:])

    is_quick = similarity.sampler.marks.size <= QUICK_VOXELS
    return Problem(model.parameters, model.gradient, model.direction, tally, worth, evaluate, is_quick)
