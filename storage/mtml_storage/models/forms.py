"""The stored form of each class that a store may hold: its name there, and its fields' names.

These names are a promise, and the names in the code are not. When a class moves or is renamed,
change its home here. When an attribute is renamed, keep the stored name and write
``stored_name=new_attribute``. Any other change of a form needs a step in `migrations`.

An estimator's parameters are public, and are stored under their own names.
"""

import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from sklearn.base import BaseEstimator

from mtml.exceptions import InputError

#: What a store gives as the module of all our classes.
OURS = "mtml"


@dataclass(frozen=True)
class Form:
    #: "module:Class".
    home: str
    #: The attribute that each stored name stands for. An estimator need not have them all.
    attributes: Mapping[str, str]


def _form(home: str, *fields: str) -> Form:
    pairs = (field.partition("=") for field in " ".join(fields).split())
    return Form(home, {stored: attribute or stored for stored, _, attribute in pairs})


def _estimator(home: str, *fields: str) -> Form:
    common = "n_features_in_ feature_names_in_ task_position_ classes_ tasks_ certificate_ steps_"
    return _form(home, common, "_sklearn_output_config", *fields)


_ROWS = "train_rows_ train_labels_ train_tasks_ threshold_"
_METRIC = f"{_ROWS} train_weights_ train_groups_ shared_classes_ metric_set_ common_map_ rule_"
_TIED = f"{_METRIC} gamma_ gamma0_"
_MAPPED = f"{_ROWS} model_"
_LINEAR = "allowed_ coef_ intercept_"
_TABLES = "mtml_storage.tables.schema"

FORMS = {
    # Estimators.
    "AdditiveLMNN": _estimator("mtml:AdditiveLMNN", _TIED),
    "CommonSubspaceLMNN": _estimator("mtml:CommonSubspaceLMNN", _METRIC, "subspace_"),
    "ConstrainedMetric": _estimator("mtml:ConstrainedMetric", _TIED, "labelled_"),
    "EuclideanNeighbors": _estimator("mtml.estimators.euclidean:EuclideanNeighbors", _METRIC),
    "GBLMNN": _estimator("mtml:GBLMNN", _MAPPED, "forest_ linear_ losses_ mean_ scale_"),
    "ITML": _estimator("mtml:ITML", _METRIC, "bounds_ pairs_"),
    "KernelFeatures": _estimator("mtml:KernelFeatures", "anchors_ offset_ sigma_ weights_"),
    "KernelLMNN": _estimator("mtml:KernelLMNN", _MAPPED, "features_ unit_"),
    "LFDA": _estimator("mtml:LFDA", _METRIC),
    "LibSVC": _estimator(
        "mtml.baselines.svm:LibSVC", "dual_coef_ intercept_ mean_ sigma_ support_vectors_"
    ),
    "LMNN": _estimator("mtml:LMNN", _METRIC),
    "MixedModel": _estimator("mtml.baselines.regressors:MixedModel", "columns_ process_"),
    "MMC": _estimator("mtml:MMC", _METRIC),
    "MultiTaskClassifier": _estimator(
        "mtml:MultiTaskClassifier", _TIED, "best_score_ supervised_score_ n_unlabelled_ typicality_"
    ),
    "MultiTaskLMNN": _estimator("mtml:MultiTaskLMNN", _TIED),
    "MultiTaskLMNNCV": _estimator("mtml:MultiTaskLMNNCV", _TIED, "best_score_ cv_results_"),
    "MultiTaskRegressor": _estimator(
        "mtml:MultiTaskRegressor",
        f"{_ROWS} train_weights_ train_groups_ average_ intervals_",
        "best_score_ held_out_predictions_ typicality_",
    ),
    "NCA": _estimator("mtml.baselines.nca:NCA", _METRIC),
    "PLML": _estimator("mtml:PLML", _ROWS, "anchors_ basis_metrics_ weights_"),
    "Preprocessor": _estimator(
        "mtml:Preprocessor", "axes_ categories_ mean_ n_values_ scale_ task_means_"
    ),
    "RandomForest": _estimator("mtml.baselines.forest:RandomForest", "forest_"),
    "RCA": _estimator("mtml:RCA", _METRIC),
    "SearchMetric": _estimator(
        "mtml:SearchMetric", _METRIC, "best_params_ best_score_ cv_results_ scoring_"
    ),
    "TaskBoosting": _estimator("mtml.baselines.regressors:TaskBoosting", "forest_ means_"),
    "TaskLDA": _estimator("mtml.baselines.linear:TaskLDA", _LINEAR),
    "TaskLogisticRegression": _estimator("mtml.baselines.linear:TaskLogisticRegression", _LINEAR),
    "TaskRelationshipMetric": _estimator(
        "mtml:TaskRelationshipMetric", _METRIC, "labelled_ task_covariance_"
    ),
    "TaskWise": _estimator("mtml.baselines.taskwise:TaskWise", "allowed_ learned_ models_ step_"),
    "TaskWiseRegressor": _estimator("mtml.baselines.regressors:TaskWiseRegressor", "models_ step_"),
    "TextEncoder": _estimator("mtml:TextEncoder", "text_columns_ weights_"),
    "ThinPlateSpline": _estimator(
        "mtml:ThinPlateSpline", "anchors_ offset_ radius_ slopes_ weights_"
    ),
    "TMLNN": _estimator("mtml:TMLNN", _MAPPED, "direction_ features_ unit_"),
    "TMLSVC": _estimator("mtml:TMLSVC", "coefs_ intercept_ kernels_ splines_ squared_norms_"),
    "UniqueTaskLMNN": _estimator("mtml.baselines.neighbors:UniqueTaskLMNN", _METRIC),
    "WhitenedNeighbors": _estimator("mtml.baselines.neighbors:WhitenedNeighbors", _METRIC),
    # What may be an estimator's parameter.
    "Frobenius": _form("mtml.solver.divergences:Frobenius"),
    "VonNeumann": _form("mtml.solver.divergences:VonNeumann"),
    "Scorer": _form("mtml:Scorer", "name shares_labels tasks groups queries"),
    "TaskStratifiedKFold": _form(
        "mtml:TaskStratifiedKFold", "n_splits task_column shuffle random_state"
    ),
    # Fitted metrics.
    "Certificate": _form(
        "mtml.solver.certificate:Certificate", "objective lower_bound gap n_iter history converged"
    ),
    "ChainedMetrics": _form("mtml.metrics:ChainedMetrics", "centre first then unit_length"),
    "ClosedFormEmbedding": _form(
        "mtml.metrics.embeddings:ClosedFormEmbedding", "centres axes gains unit_length limits"
    ),
    "DenseMetrics": _form("mtml.metrics:DenseMetrics", "maps common"),
    "LowRankMetrics": _form("mtml.metrics:LowRankMetrics", "root sizes directions starts"),
    "PrincipalEmbedding": _form("mtml.metrics.embeddings:PrincipalEmbedding", "centre limits axes"),
    "ProjectedMetrics": _form("mtml.metrics:ProjectedMetrics", "scales axes inner outside"),
    "RankEmbedding": _form(
        "mtml.metrics.ranks:RankEmbedding", "knots normal_scores column_weights then"
    ),
    # Rules and ensembles.
    "AddedTask": _form(
        "mtml.ensemble.added_task:AddedTask", "task classes floors trusts rules weights held_out"
    ),
    "Ensemble": _form(
        "mtml.ensemble.ensemble:Ensemble",
        "members unknown_task_weights embeddings scales inverse_temperature allowed_classes",
        "shared_classes rows classes tasks added_tasks replaced_tasks unlabelled_tasks held_out",
    ),
    "Expansion": _form(
        "mtml.ensemble.kernel_ridge:Expansion",
        "positions tasks classes coefficients intercepts floor",
    ),
    "ExtraTrees": _form("mtml.ensemble.extra_trees:ExtraTrees", "forest classes n_classes"),
    "GaussianClasses": _form(
        "mtml.ensemble.gaussian_classes:GaussianClasses",
        "matched classes means whitening precisions constants",
    ),
    "HeldOutProbabilities": _form(
        "mtml.ensemble.held_out:HeldOutProbabilities", "tasks labels groups classes probabilities"
    ),
    "KernelRidge": _form(
        "mtml.ensemble.kernel_ridge:KernelRidge",
        "kernel ridge sharing kernel_scale logistic centre median_squared_distance",
        "n_classes expansions",
    ),
    "Member": _form("mtml.ensemble.member:Member", "metric rule inverse_temperature loss weight"),
    "Move": _form("mtml.ensemble.unlabelled_task:Move", "shift share"),
    "NearestRow": _form("mtml.ensemble.nearest_row:NearestRow", "labels n_classes"),
    "Prototypes": _form(
        "mtml.ensemble.prototypes:Prototypes",
        "pooling aligned pooled offsets own sizes log_priors variance",
    ),
    "ReplacedTasks": _form("mtml.ensemble.ensemble:ReplacedTasks", "tasks ensemble"),
    "Typicality": _form(
        "mtml.decisions.typicality:Typicality", "scales distances tasks pooled usual spread added"
    ),
    "UnlabelledTask": _form(
        "mtml.ensemble.unlabelled_task:UnlabelledTask",
        "task classes move scales space rule inverse_temperature",
    ),
    "Votes": _form("mtml.ensemble.votes:Votes"),
    # The regressor's parts.
    "Average": _form(
        "mtml.regression.average:Average", "columns scale members metric_scales constants"
    ),
    "ColumnScaling": _form("mtml.regression.columns:ColumnScaling", "centres factors limits"),
    "GaussianProcess": _form(
        "mtml.regression.process:GaussianProcess",
        "kernel scale landmarks landmark_tasks coefficients intercepts",
    ),
    "Intervals": _form(
        "mtml.decisions.intervals:Intervals",
        "scores n_independent levels level_spreads task_spreads usual_spread unseen_spread",
    ),
    "Kernel": _form("mtml.regression.kernel:Kernel", "sizes scales"),
    "OutcomeScale": _form(
        "mtml.regression.outcome:OutcomeScale", "centre unit origin direction least most"
    ),
    "PooledForest": _form("mtml.regression.forest:PooledForest", "forest levels"),
    "WeightedMember": _form(
        "mtml.regression.average:WeightedMember", "name error weight predictor"
    ),
    # Models of tables.
    "Column": _form(f"{_TABLES}:Column", "name levels unit optional codes encoder"),
    "EncoderWeights": _form("mtml.text.network:EncoderWeights", "name revision checksum width"),
    "Origins": _form(f"{_TABLES}:Origins", "files rows ids texts"),
    "Schema": _form(
        f"{_TABLES}:Schema",
        "label task group identifier columns missing numbered_columns single_quotes",
        "as_is group_within_task outcome",
    ),
    "Support": _form(
        "mtml_storage.models.support:Support", "features tasks common_classes has_safe_class_means"
    ),
    "TableModel": _form(
        "mtml_storage.models.table_model:TableModel",
        "method schema tasks preprocessor estimator spread origins distance_power notes",
        "unknown_task importance numeric_labels threshold_ ranges added_ranges support",
    ),
}
_SKLEARN = re.compile(r"sklearn(\.(?!tests|conftest)[a-z]\w*)+")


def stored_name(kind: type) -> tuple[str, str] | None:
    """The module and the name under which a store holds this class, or None if it may not."""
    for name, form in FORMS.items():
        if form.home.endswith(f":{kind.__name__}") and _our_class(name) is kind:
            return OURS, name
    module = re.sub(r"\._.*", "", kind.__module__)
    return (module, kind.__name__) if _sklearn_class(module, kind.__name__) is kind else None


def find_class(module: str, name: str) -> type:
    """Only our own forms and scikit-learn's estimators and splitters are ever imported."""
    if module == OURS and name in FORMS:
        return _our_class(name)
    if kind := _sklearn_class(module, name):
        return kind
    raise InputError(
        f"the model names {name!r} in {module!r}, which is not an estimator that this mtml "
        "knows; if a newer mtml wrote it, upgrade"
    )


@cache
def _our_class(name: str) -> type:
    return pkgutil.resolve_name(FORMS[name].home)


@cache
def _sklearn_class(module: str, name: str) -> type | None:
    if not _SKLEARN.fullmatch(module):
        return None
    try:
        kind = pkgutil.resolve_name(f"{module}:{name}")
    except (ImportError, AttributeError, ValueError):
        return None
    if not isinstance(kind, type) or not kind.__module__.startswith("sklearn."):
        return None
    return kind if issubclass(kind, BaseEstimator) or hasattr(kind, "get_n_splits") else None
