"""Training and comparing runs, and making nets to train."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from carving.api.arguments import AnyPath, or_best, run_with_data
from carving.backbones.spread import no_features, spreading
from carving.cluster import Cluster
from carving.compare import runner
from carving.compare.notes import Notes, notes_on
from carving.compare.results import Comparison
from carving.compare.rows import Design, Finetune
from carving.compare.tables import text_tables
from carving.data.folder import DataFolder
from carving.engines import ScoringEngine
from carving.errors import CarveError
from carving.nets.finetune import write_finetune_net
from carving.nets.resnet import Converted, convert_resnet
from carving.training import insight
from carving.training.forecast import announce_forecast
from carving.training.insight import PseudoLabels, Responses
from carving.training.learner import trained_run
from carving.training.options import TrainArguments, TrainOptions
from carving.training.plan import learner_for, open_training_engine, plan_for, staged
from carving.training.run import Run, RunSummary, SnapshotName


def train(
    data: AnyPath,
    out: AnyPath,
    *,
    engine: str = "auto",
    precision: str = "auto",
    cluster: Cluster = None,
    **options: Unpack[TrainArguments],
) -> Path:
    """Trains a run, resumes it or brings it up to date with its data, and returns its path."""
    plan = plan_for(DataFolder(Path(data)), Path(out), TrainOptions.of(**options))
    if cluster is not None and staged([plan]):
        raise no_features(plan.options.net)
    if earlier := trained_run(plan.out):  # before the forecast, which takes a while
        plan.refuse_differences(earlier)
    with spreading(cluster), open_training_engine([plan], engine, precision) as opened:
        announce_forecast([plan], opened)
        return learner_for(plan, opened).fit(plan.data.latest()).path  # the engine took seconds to start


def describe_run(run: AnyPath, snapshot: SnapshotName | None = None) -> RunSummary:
    return Run.open(Path(run)).summary(or_best(snapshot))


def pseudo_labels(run: AnyPath, round: int | None = None, *, data: AnyPath | None = None) -> PseudoLabels:
    """The targets that a carving round wrote: by default the last one. Rounds count from 1."""
    return insight.pseudo_labels(*run_with_data(run, data), round)


def responses(
    run: AnyPath, *, snapshot: SnapshotName | None = None, data: AnyPath | None = None, engine: str = "auto"
) -> Responses:
    """Algorithm 1's v and h: the training images' mean response in each feature map, and each label's."""
    with ScoringEngine(engine) as opened:
        return insight.responses(*run_with_data(run, data), or_best(snapshot), opened)


def compare(
    data: AnyPath,
    out: AnyPath,
    *,
    methods: Sequence[str] = (),
    nets: Sequence[AnyPath] = (),
    baseline: str | None = None,
    seeds: int = Design.seeds,
    sweeps: Sequence[str] = (),
    split: str | None = None,
    finetune_deploy: AnyPath | None = None,
    finetune_weights: AnyPath | None = None,
    finetune_mean: str | None = None,
    finetune_scale: float | None = None,
    finetune_rgb: bool = False,
    finetune_epochs: int | None = None,
    engine: str = "auto",
    precision: str = "auto",
    cluster: Cluster = None,
    **options: Unpack[TrainArguments],
) -> Comparison:
    """Adds these rows to the table in `out`, and returns the whole table."""
    finetune = None
    if finetune_deploy and finetune_weights:
        files = Path(finetune_deploy), Path(finetune_weights)
        finetune = Finetune(*files, finetune_mean, finetune_scale, finetune_rgb, finetune_epochs)
    elif (
        finetune_deploy
        or finetune_weights
        or finetune_mean
        or finetune_scale
        or finetune_rgb
        or finetune_epochs
    ):
        raise CarveError("The finetune row needs both --finetune-deploy and --finetune-weights.")
    if nets and "net" in options:
        raise CarveError("--net and --nets are both given. List all the nets in --nets.")
    listed = list(map(str, nets.split(",") if isinstance(nets, str) else nets))
    design = Design(methods, seeds, TrainOptions.of(**options), sweeps, finetune, split, listed, baseline)
    return runner.compare(DataFolder(Path(data)), Path(out), design, engine, precision, cluster)


def describe_comparison(comparison: Comparison) -> tuple[list[list[list[str]]], Notes]:
    """Its tables as text, each with its header row, and what a reader must know beside them."""
    return text_tables(comparison), notes_on(comparison)


def convert(name: str, out: AnyPath, *, crop: int | None = None) -> Converted:
    """Writes one of timm's ResNets as a net folder, with its deploy file and weights."""
    return convert_resnet(name, Path(out), crop)


def finetune_net(deploy: AnyPath, out: AnyPath, *, mean: AnyPath | None = None, scale: float = 1.0) -> Path:
    """Writes a net folder that fine-tunes a released model, and returns its path."""
    write_finetune_net(Path(deploy), Path(out), str(mean) if mean else None, scale)
    return Path(out)
