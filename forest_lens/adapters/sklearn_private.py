"""Every private name of scikit-learn that is read, and why no public one will do."""

from functools import partial
from typing import Any

from sklearn.preprocessing import StandardScaler

from forest_lens.adapters.source import Export, private

_read = partial(private, "scikit-learn")

#: Histogram boosting publishes neither its trees nor its intercept.
histogram_rounds = partial(_read, "_predictors")
histogram_intercept = partial(_read, "_baseline_prediction")
#: `is_categorical_` says which columns hold labels, but not what the labels are.
histogram_encoders = partial(_read, "_preprocessor.named_transformers_")
tree_categories = partial(_read, "_categorical_encoder.categories_")
#: `init_` predicts on the scale of the response, and the link clips it in a way of its own.
initial_raw_predictor = partial(_read, "_raw_predict_init")
#: `alpha` is a quantile of the residuals. The limit that it came to is kept only in the loss.
huber_delta = partial(_read, "_loss.closs.delta")
#: The tags allow NaN even where the criterion or a monotonic constraint does not.
missing_value_test = partial(_read, "_support_missing_values")
#: `estimators_samples_` cannot show rows that no tree drew, and `max_samples` may be a share.
n_training_rows = partial(_read, "_n_samples")
n_drawn_rows = partial(_read, "_max_samples")
#: `transformers_` keeps columns as the user chose them: by name, mask, slice or position.
input_positions = partial(_read, "_transformer_to_input_indices")
#: A tuned threshold applies to the positive class of its scorer, which `scoring` does not show.
positive_label_getter = partial(_read, "_curve_scorer._get_pos_label")
#: `svd_solver="auto"` does not say which solver was chosen.
pca_solver = partial(_read, "_fit_svd_solver")
#: `set_output` has no getter.
OUTPUT_CONFIG = "_sklearn_output_config"


def output_container(step: Any) -> str | None:
    """What `set_output` chose. A step has no record of it until that is called."""
    return getattr(step, _output_config(), {}).get("transform")


def give_arrays(shallow_copy: Any) -> None:
    """`set_output` would write to the record that the copy shares with the user's step."""
    setattr(shallow_copy, _output_config(), {"transform": "default"})


def _output_config() -> str:
    """The name of the record, once a scaler has shown that it is still in use."""
    _read(OUTPUT_CONFIG, StandardScaler().set_output(transform="default"))
    return OUTPUT_CONFIG


def node_records(member: Any) -> Any:
    """A tree's nodes as pickled. Its public arrays would hide a new field that changes routing."""
    return Export("scikit-learn", member.tree_.__getstate__())["nodes"]
