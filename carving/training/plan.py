"""From a command's options to one of the two learners. Nothing else chooses between them."""

from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

from carving.data.folder import DataFolder
from carving.engines import ScoringEngine, open_engine
from carving.engines.base import Engine
from carving.errors import CarveError
from carving.nets.frozen import FrozenNet, find_net
from carving.training.head import HeadLearner
from carving.training.head_plan import HeadPlan
from carving.training.learner import Learner, Plan
from carving.training.net import NetLearner
from carving.training.net_plan import NetPlan
from carving.training.options import TrainOptions
from carving.training.run import Run


def plan_for(data: DataFolder, out: Path, options: TrainOptions) -> Plan:
    net = find_net(options.net)
    return (
        HeadPlan(net, data, out, options) if isinstance(net, FrozenNet) else NetPlan(net, data, out, options)
    )


def learner_for(plan: Plan, engine: Engine) -> Learner:
    if isinstance(plan, NetPlan):
        return NetLearner(plan.out, engine, plan)
    assert isinstance(plan, HeadPlan)
    return HeadLearner(plan.out, engine, plan.options, plan)


def train(plan: Plan, engine: Engine) -> Run:
    return learner_for(plan, engine).fit(plan.data)


def staged(plans: Collection[Plan]) -> list[NetPlan]:
    """Those that take an engine, and time that is worth a forecast."""
    return [plan for plan in plans if isinstance(plan, NetPlan)]


def open_training_engine(plans: Collection[Plan], name: str = "auto", precision: str = "auto") -> Engine:
    if not staged(plans):
        return ScoringEngine(name, precision)  # only a teacher that is a Caffe net would start it
    torch_only = [plan.settings.method for plan in staged(plans) if plan.method.loss.function]
    if torch_only and name == "caffe":
        raise CarveError(
            f"The method {torch_only[0]} has a loss that Caffe lacks, so it needs the torch engine: "
            "--engine torch."
        )
    with ExitStack() as stack:
        engine = stack.enter_context(
            open_engine("torch" if torch_only and name == "auto" else name, precision)
        )
        engine.asked_precision = precision
        engine.refuse_idle_card()  # before any folder is written
        stack.pop_all()
    return engine
