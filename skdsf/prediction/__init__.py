"""Training on a study, and checked predictions for new scans."""

from ._inputs import (
    TrainingData,
    as_study,
    build_id_table,
    check_arrays,
    encode_outcome,
    get_predicted_kind,
    get_target_kind,
    prepare_training,
)
from ._predict import predict_scans, predict_table
from ._shortcuts import clone_with_store, has_leading_extractor, starts_with
from ._tabulation import build_class_columns, build_view_columns, tabulate_predictions
from ._train import train
