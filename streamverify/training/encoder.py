"""Training the speaker encoder with an additive-margin softmax. Needs PyTorch."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from numpy.random import Generator
from rich.progress import Progress
from torch import Tensor
from torch.nn import functional

from streamverify.common.arrays import Floats
from streamverify.errors import DataError
from streamverify.training.crops import CropSampler
from streamverify.training.network import EMBEDDING_SIZE, EncoderNetwork

_BATCH_SIZE = 96
_CROP_BLOCKS = (32, 40, 48, 64)
_SCALE, _MARGIN = 24.0, 0.15
_PEAK_RATE, _WEIGHT_DECAY = 3e-3, 0.2
_CHECKPOINT_STEPS = 500


def read_saved_step(checkpoint: Path) -> int:
    return int(torch.load(checkpoint, weights_only=True)["step"]) if checkpoint.exists() else 0


def train_encoder(
    crops: CropSampler, step_count: int, checkpoint: Path, rng: Generator
) -> EncoderNetwork:
    """Resumes from `checkpoint` if it exists, and saves to it periodically."""
    torch.manual_seed(int(rng.integers(2**31)))
    network = EncoderNetwork()
    classes = torch.nn.Linear(EMBEDDING_SIZE, crops.class_count, bias=False)
    modules = torch.nn.ModuleDict({"network": network, "classes": classes})
    optimizers = _create_optimizers(network, classes.weight)
    if done := read_saved_step(checkpoint):
        saved = torch.load(checkpoint, weights_only=True)
        try:
            modules.load_state_dict(saved["learner"])
        except RuntimeError as error:
            raise DataError(
                f"{checkpoint} is from another corpus or network; delete it to restart"
            ) from error
        for optimizer, state in zip(optimizers, saved["optimisers"], strict=True):
            optimizer.load_state_dict(state)

    def draw() -> tuple[Floats, list[int]]:
        return crops.draw_batch(_BATCH_SIZE, int(rng.choice(_CROP_BLOCKS)))

    with Progress() as progress, ThreadPoolExecutor(1) as simulator:
        upcoming = simulator.submit(draw)
        task = progress.add_task("Training the encoder", total=step_count, completed=done)
        for step in range(done + 1, step_count + 1):
            progress_fraction = step / step_count
            # Warm up, stay constant, then decay to 0 over the last two thirds.
            rate = _PEAK_RATE * min(step / 300, 1, 1.501 - 1.5 * progress_fraction)
            spectra, labels = upcoming.result()
            upcoming = simulator.submit(draw)
            with torch.autocast("cpu", torch.bfloat16):
                embeddings = network.head(network.pool_utterances(torch.from_numpy(spectra)))
                margin = _MARGIN * min(10 * progress_fraction, 1)
                loss = _compute_margin_loss(
                    embeddings, classes.weight, torch.tensor(labels), margin
                )
            modules.zero_grad()
            torch.autograd.backward(loss)
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = rate
                optimizer.step()
            progress.update(task, advance=1, description=f"Encoder loss {loss.item():5.2f}")
            if step % _CHECKPOINT_STEPS == 0 or step == step_count:
                states = [optimizer.state_dict() for optimizer in optimizers]
                saved = {"learner": modules.state_dict(), "optimisers": states, "step": step}
                torch.save(saved, checkpoint.with_suffix(".part"))
                checkpoint.with_suffix(".part").replace(checkpoint)
    return network.eval()


def _create_optimizers(network: EncoderNetwork, centres: Tensor) -> list[torch.optim.Optimizer]:
    """Muon for the matrices, which it trains in far fewer steps; AdamW for the rest."""
    matrices = [weight for weight in network.parameters() if weight.ndim == 2]
    others = [centres, *(weight for weight in network.parameters() if weight.ndim != 2)]
    return [
        torch.optim.Muon(matrices, weight_decay=_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=_WEIGHT_DECAY, fused=True),
    ]


def _compute_margin_loss(
    embeddings: Tensor, centres: Tensor, labels: Tensor, margin: float
) -> Tensor:
    logits = (functional.normalize(embeddings) * _SCALE @ centres.T) / centres.norm(dim=1)
    logits = logits.index_put(
        (torch.arange(len(labels)), labels), torch.tensor(-_SCALE * margin), accumulate=True
    )
    return functional.cross_entropy(logits, labels)
