"""PyMC's names that the package does not have: why, and what to use. The manual prints this table."""

from fnmatch import fnmatchcase
from typing import NamedTuple


class Row(NamedTuple):
    #: Shell patterns. A module has its path within the package, and a member of `Model` that prefix.
    names: str
    reason: str
    instead: str


TABLE = (
    Row(
        "SVGD ASVGD KLqp MeanField FullRank Empirical Group Inference ImplicitGradient Stein "
        "apply_*momentum *norm_constraint",
        "Approximations are fitted by native code, and are not built from parts.",
        "Use `fit`, with one of its four methods.",
    ),
    Row(
        "smc",
        "SMC chooses its own moves.",
        "Call `sample_smc` with no `kernel=`.",
    ),
    Row(
        "BlockedStep *Proposal STEP_METHODS step_methods.arraystep",
        "Steps are native code, which Python cannot extend.",
        "Leave `step=` out.",
    ),
    Row(
        "init_nuts guess_scaling trace_cov step_methods.hmc.quadpotential sampling.jax sampling_jax",
        "Warm-up chooses the start and the metric.",
        'Call `sample`, with `backend="jax"` for a GPU.',
    ),
    Row(
        "dims",
        "Variables are plain tensors.",
        "Use `dims=`, or build a `pymc.Model` and pass it to `sample`.",
    ),
    Row(
        "compile compile_pymc compile_forward_sampling_function vectorize_over_posterior "
        "DictToArrayBijection blocking Model.logp_dlogp_function Model.profile "
        "ValueGradFunction",
        "PyTensor's compiler is not used.",
        "Use `function`, `draw`, `compute_deterministics`, `model.value_and_grad` or `explain`.",
    ),
    Row(
        "gradient hessian hessian_diag jacobian inputvars cont_inputs CallableTensor join_nonshared_inputs "
        "make_shared_replacements convert_*data *_types isgenerator typefilter vartypes util "
        "initial_point progress_bar testing get_tau_sigma check_icdf_value std_cdf multigammaln",
        "These serve PyMC's own code.",
        "Use `pytensor.gradient`, `pytensor.graph` and NumPy.",
    ),
    Row(
        "SymbolicRandomVariable BaseModel FrozenModel change_value_transforms conditioned_vars *fgraph* "
        "distributions.shape_utils Model.add_named_variable Model.create_value_var Model.make_obs_var "
        "Model.register_data_var PositiveContinuous UnitContinuous BoundedContinuous support_point "
        "freeze_model extract_deterministics insert_deterministics ModelGraph *conditional_logp "
        "logprob.abstract",
        "Models and distributions are built differently inside.",
        "Use `Model`, `CustomDist`, `Data`, `do` and the arguments of a declaration.",
    ),
    Row(
        "predictions_to_inference_data drop_warning_stat str_for_* printing",
        "Results and printing need no second step.",
        "Use `predictions=True`, the result as it is, and `print(model)`.",
    ),
    Row(
        "ShapeError ShapeWarning DtypeError IncorrectArgumentsError NotConstantValueError TruncationError "
        "BlockModelAccessError TraceDirectoryError UndefinedMomentException ImplicitFreezeWarning "
        "ParameterValueError",
        "Errors have Python's own classes.",
        "Catch `ValueError` or `TypeError`.",
    ),
    Row("IntervalTransform", "It is PyMC's own base class.", "Use `transforms.Interval`."),
    Row("Bound sum_to_1 SumTo1", "PyMC has retired these too.", "Use `Truncated` and `transforms.simplex`."),
)


def advice_on(name: str) -> str:
    """What the table says of `name`, or nothing."""
    rows = (row for row in TABLE if any(fnmatchcase(name, pattern) for pattern in row.names.split()))
    return next((f"{row.reason} {row.instead}" for row in rows), "")


def as_markdown() -> str:
    rows = [(", ".join(f"`{name}`" for name in row.names.split()), row.reason, row.instead) for row in TABLE]
    lines = [f"| {' | '.join(row)} |" for row in [("PyMC", "Why not", "Instead"), *rows]]
    return "\n".join([lines[0], "|---|---|---|", *lines[1:]])
