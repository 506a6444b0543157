"""Subject-wise splitting, weighting, metadata routing and held-out prediction."""

from ._calibration import fit_calibration
from ._callbacks import report_fit, report_subtask
from ._consumer import GroupsConsumerMixin
from ._introspection import iter_estimators, unwrap_estimator
from ._lookalikes import find_lookalikes, group_lookalikes
from ._outcome import (
    MAX_CODES,
    DesignKind,
    Outcome,
    TargetKind,
    check_not_continuous,
    check_outcome,
    check_scan_vector,
    infer_design,
    infer_target_kind,
    permute_target,
)
from ._routing import fit_with_groups, predict_held_out
from ._split import SubjectKFold, assign_folds
from ._subjects import (
    MAX_SCANS_PER_MEDIAN,
    ClassWeight,
    check_groups,
    check_labels,
    check_sample_weight,
    compute_scan_weights,
    encode_groups,
    merge_class_weight,
)

__all__ = ["SubjectKFold", "find_lookalikes", "fit_with_groups", "group_lookalikes"]
