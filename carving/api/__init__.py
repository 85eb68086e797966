"""Every operation of the toolkit, once. The commands only parse their options, call these and print.

Arguments are named after the commands' options. A problem that you can mend raises `CarveError`.
docs/python.md has an example.
"""

from carving.annotate.evaluation import AnnotatorSummary
from carving.annotate.labels import TextLabels
from carving.annotate.measures import MEASURE_NAMES, Measures
from carving.annotate.rules import NORMALISATIONS, RULES
from carving.api.annotating import (
    annotate,
    annotate_eval,
    annotate_labels,
    annotate_prep,
    annotate_submit,
    describe_annotator,
)
from carving.api.installation import demo, doctor
from carving.api.library import Untagged, untag
from carving.api.opening import is_model
from carving.api.predicting import find, open_model, predict, predict_in_parts
from carving.api.preparing import add, attributes, describe_data, prep
from carving.api.reviewing import (
    Answered,
    apply_answers,
    audit,
    missing,
    review,
    review_answers,
    review_labels,
    review_play,
    review_questions,
)
from carving.api.scoring import (
    evaluate,
    explain,
    export,
    extract,
    report,
    thresholds,
)
from carving.api.training import (
    compare,
    convert,
    describe_comparison,
    describe_run,
    finetune_net,
    pseudo_labels,
    responses,
    train,
)
from carving.backbones.caffe_blob import CaffeFeatures
from carving.compare.results import Comparison, Summary
from carving.compare.rows import ROW_NAMES
from carving.data.folder import DataSummary
from carving.engines import ENGINE_NAMES, PRECISIONS
from carving.errors import CarveError
from carving.files import to_json
from carving.methods import METHODS, Evidence
from carving.metrics import Scores
from carving.models.explain import Explanation
from carving.models.names_alone import Names
from carving.models.open_model import OpenModel
from carving.models.promise import Kept, Need, Promise
from carving.models.released import ReleasedFiles
from carving.models.sample import Share
from carving.models.search import Matches
from carving.models.tagger import Predictions
from carving.review.address import open_in_browser
from carving.review.audit import AuditResult, Measured
from carving.review.play import Played
from carving.review.questions import Question
from carving.review.session import Estimate
from carving.training.insight import PseudoLabels, Responses
from carving.training.run import RunSummary
from carving.training.tuning import Thresholds

__all__ = [
    "ENGINE_NAMES",
    "MEASURE_NAMES",
    "METHODS",
    "NORMALISATIONS",
    "PRECISIONS",
    "ROW_NAMES",
    "RULES",
    "AnnotatorSummary",
    "Answered",
    "AuditResult",
    "CaffeFeatures",
    "CarveError",
    "Comparison",
    "DataSummary",
    "Estimate",
    "Evidence",
    "Explanation",
    "Kept",
    "Matches",
    "Measured",
    "Measures",
    "Names",
    "Need",
    "OpenModel",
    "Played",
    "Predictions",
    "Promise",
    "PseudoLabels",
    "Question",
    "ReleasedFiles",
    "Responses",
    "RunSummary",
    "Scores",
    "Share",
    "Summary",
    "TextLabels",
    "Thresholds",
    "Untagged",
    "add",
    "annotate",
    "annotate_eval",
    "annotate_labels",
    "annotate_prep",
    "annotate_submit",
    "apply_answers",
    "attributes",
    "audit",
    "compare",
    "convert",
    "demo",
    "describe_annotator",
    "describe_comparison",
    "describe_data",
    "describe_run",
    "doctor",
    "evaluate",
    "explain",
    "export",
    "extract",
    "find",
    "finetune_net",
    "is_model",
    "missing",
    "open_in_browser",
    "open_model",
    "predict",
    "predict_in_parts",
    "prep",
    "pseudo_labels",
    "report",
    "responses",
    "review",
    "review_answers",
    "review_labels",
    "review_play",
    "review_questions",
    "thresholds",
    "to_json",
    "train",
    "untag",
]
