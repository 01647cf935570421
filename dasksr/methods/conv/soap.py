"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al. 2024, arXiv:2409.11321).

Networks this small are badly conditioned, and reach with it what Adam needs far longer for.
Each parameter is a stack of matrices, and a step only updates tensors in place, so that a GPU can
replay it as one graph.
"""

import torch

_MOMENTUM, _VARIANCE, _SHAMPOO = 0.95, 0.95, 0.98


class Soap:
    def __init__(self, parameters: list[torch.Tensor]) -> None:
        self._parameters = parameters
        #: The learning rate.
        self.rate = parameters[0].new_zeros(())
        self.states = [self._new_state(parameter.detach()) for parameter in parameters]

    @staticmethod
    def _new_state(matrices: torch.Tensor) -> dict[str, torch.Tensor]:
        state = {"mean": torch.zeros_like(matrices), "variance": torch.zeros_like(matrices)}
        for side, length in zip(("left", "right"), matrices.shape[1:], strict=True):
            state[side] = matrices.new_zeros(len(matrices), length, length)
            state[f"{side}_basis"] = state[side] + torch.eye(length, device=matrices.device)
        return state

    @torch.no_grad()
    def step(self, gradients: tuple[torch.Tensor, ...]) -> None:
        for matrices, gradient, state in zip(self._parameters, gradients, self.states, strict=True):
            left, right = state["left_basis"], state["right_basis"]
            mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM)
            variance = state["variance"].lerp_((left.mT @ gradient @ right) ** 2, 1 - _VARIANCE)
            # Just after a change of basis, a variance can be far too small for its mean.
            turned = ((left.mT @ mean @ right) / (variance.sqrt() + 1e-12)).clamp(-3, 3)
            matrices.addcmul_(left @ turned @ right.mT, self.rate, value=-1)
            state["left"].baddbmm_(gradient, gradient.mT, beta=_SHAMPOO)
            state["right"].baddbmm_(gradient.mT, gradient, beta=_SHAMPOO)

    def refresh(self) -> None:
        """Recompute the eigenbases. They drift slowly, so this is needed only now and then."""
        for state in self.states:
            for side in ("left", "right"):
                state[f"{side}_basis"].copy_(torch.linalg.eigh(state[side].cpu().double())[1])
