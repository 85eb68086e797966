"""Caffe's solvers. With r = rate * lr_mult and the momentum mu:

    g = (the sum of iter_size gradients, clipped as one vector) / iter_size + weight_decay * decay_mult * w

    SGD       v <- mu v + r g                                  w <- w - v
    Nesterov  v <- mu v + r g                                  w <- w - (mu v + r g)
    Adam      m <- mu m + (1 - mu) g,  v <- mu2 v + (1 - mu2) g^2
              w <- w - r * sqrt(1 - mu2^t) / (1 - mu^t) * m / (sqrt(v) + delta)
    AdaGrad   v <- v + g^2                                     w <- w - r g / (sqrt(v) + delta)
    RMSProp   v <- rms_decay v + (1 - rms_decay) g^2           w <- w - r g / (sqrt(v) + delta)
    AdaDelta  v <- mu v + (1 - mu) g^2,  d = g sqrt((u + delta) / (v + delta)),  u <- mu u + (1 - mu) d^2
              w <- w - r d

The rate sits inside v, and Adam's delta outside the correction, so torch.optim would differ.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from carving.engines.base import DivergedError, EngineError
from carving.engines.torch.fields import check_fields, unimplemented
from carving.engines.torch.net import BrokenLayerError, Net
from carving.engines.torch.rates import learning_rate
from carving.formats.caffe_pb2 import SolverParameter

HISTORIES = {"SGD": 1, "Nesterov": 1, "AdaGrad": 1, "RMSProp": 1, "AdaDelta": 2, "Adam": 2}
FIELDS = (
    "type base_lr lr_policy gamma power stepsize stepvalue max_iter iter_size momentum momentum2 delta "
    "rms_decay weight_decay regularization_type clip_gradients net random_seed snapshot_prefix"
)


@dataclass(frozen=True)
class SolverMemory:
    """What a .solverstate holds."""

    iteration: int = 0
    current_step: int = 0
    history: Sequence[Tensor] = ()  # one per parameter, frozen ones too; then Adam's v or AdaDelta's u


class Solver:
    def __init__(self, spec: SolverParameter, net: Net, memory: SolverMemory) -> None:
        check_fields(spec, FIELDS.split(), "The solver")
        if spec.type not in HISTORIES:
            raise unimplemented("The solver", f"the type {spec.type!r}")
        if spec.regularization_type not in ("L1", "L2"):
            raise unimplemented("The solver", f"the regularization_type {spec.regularization_type!r}")
        if spec.type in ("AdaGrad", "RMSProp") and spec.momentum:
            raise EngineError(f"The {spec.type} solver takes no momentum. Delete that field.")
        if spec.type == "RMSProp" and not 0 <= spec.rms_decay < 1:
            raise EngineError("The solver's rms_decay must be at least 0 and below 1.")
        self.spec, self.net = spec, net
        self.iteration, self.current_step = memory.iteration, memory.current_step
        values = [parameter.value for parameter in net.parameters] * HISTORIES[spec.type]
        if memory.history and [h.numel() for h in memory.history] != [value.numel() for value in values]:
            raise EngineError("The solver state does not belong to this net and type of solver.")
        self.history = [
            net.placed(h, value.shape) for h, value in zip(memory.history, values, strict=False)
        ] or [torch.zeros_like(value) for value in values]
        self._learning = [index for index, parameter in enumerate(net.parameters) if parameter.spec.lr_mult]
        self._values = [net.parameters[index].value.requires_grad_() for index in self._learning]

    @property
    def memory(self) -> SolverMemory:
        return SolverMemory(self.iteration, self.current_step, self.history)

    def step(self) -> float:
        """One iteration. Returns its last batch's loss, which is the one that pycaffe shows."""
        self.net.context.iteration = self.iteration
        losses = []
        for _ in range(self.spec.iter_size):
            _, loss = self.net.forward({})
            if loss.requires_grad:
                loss.backward()
            losses.append(loss.detach())
        # The step's only wait for a GPU. It comes before the update, so that the weights can still tell
        # which layer broke, and so that the update keeps the GPU busy while the next step is queued.
        values: list[float] = torch.stack(losses).tolist()
        with torch.no_grad():
            if not math.isfinite(sum(values)):
                raise DivergedError(self.iteration + 1, self._first_broken_layer())
            self._update()
        self.iteration += 1
        return values[-1]

    def _first_broken_layer(self) -> str:
        try:
            self.net.forward({}, watch=True)
        except BrokenLayerError as broken:
            return str(broken)
        return self.net.layers[-1].spec.name

    def _update(self) -> None:
        spec = self.spec
        rate, self.current_step = learning_rate(spec, self.iteration, self.current_step)
        gradients = [torch.zeros_like(value) if value.grad is None else value.grad for value in self._values]
        if spec.clip_gradients >= 0 and gradients:
            norm = torch.stack([torch.linalg.vector_norm(gradient) for gradient in gradients]).norm()
            factor = torch.where(norm > spec.clip_gradients, spec.clip_gradients / norm, 1)
            if not factor.is_cpu or factor < 1:  # asking would make a GPU wait
                for gradient in gradients:
                    gradient *= factor
        for index, w, g in zip(self._learning, self._values, gradients, strict=True):
            param = self.net.parameters[index].spec
            r, decay = rate * param.lr_mult, spec.weight_decay * param.decay_mult
            if spec.iter_size > 1:
                g /= spec.iter_size
            if decay:
                g.add_(w if spec.regularization_type == "L2" else w.sign(), alpha=decay)
            self._descend(w, g, r, self.history[index :: len(self.net.parameters)])
            w.grad = None

    def _descend(self, w: Tensor, g: Tensor, r: float, history: list[Tensor]) -> None:
        """The formulas above, in place. g is used up."""
        spec, mu = self.spec, self.spec.momentum
        match spec.type, history:
            case "SGD", [v]:
                w.sub_(v.mul_(mu).add_(g, alpha=r))
            case "Nesterov", [v]:
                v.mul_(mu).add_(g, alpha=r)
                w.sub_(v, alpha=mu).sub_(g, alpha=r)
            case "Adam", [m, v]:
                t = self.iteration + 1
                m.lerp_(g, 1 - mu)
                v.lerp_(g.square_(), 1 - spec.momentum2)
                correction = math.sqrt(1 - spec.momentum2**t) / (1 - mu**t)
                w.addcdiv_(m, torch.sqrt(v, out=g).add_(spec.delta), value=-r * correction)
            case "AdaGrad", [v]:
                w.addcdiv_(g, v.addcmul_(g, g).sqrt().add_(spec.delta), value=-r)
            case "RMSProp", [v]:
                w.addcdiv_(g, v.lerp_(g.square(), 1 - spec.rms_decay).sqrt().add_(spec.delta), value=-r)
            case "AdaDelta", [v, u]:
                v.lerp_(g.square(), 1 - mu)
                d = g.mul_((u + spec.delta).div_(v + spec.delta).sqrt_())
                w.sub_(d, alpha=r)
                u.lerp_(d.square_(), 1 - mu)
