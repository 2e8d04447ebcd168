"""Forecasts a series with one layer and a linear head on PyTorch, stopping early on validation.

The rows are split 60/20/20 in time and standardised by the first part. The error is the mean
square over the last part, of every column and every step of the horizon.
"""

import copy

import numpy as np
import torch

import ln_layers.torch

UNITS, BATCH, CHECK_EVERY, PATIENCE, MOST_STEPS = 64, 32, 100, 8, 6000
Pairs = tuple[torch.Tensor, ...]  # the past, and the future


def _split(rows: np.ndarray, window: int, horizon: int, changes: bool = False) -> list[Pairs]:
    """For training, validation and the test. No target is in two of them."""
    a, b = int(0.6 * len(rows)), int(0.8 * len(rows))
    scaled = torch.tensor((rows - rows[:a].mean(0)) / rows[:a].std(0), dtype=torch.float32)
    parts = scaled[:a], scaled[a - window : b], scaled[b - window :]
    cuts = [part.unfold(0, window + horizon, 1).mT for part in parts]
    if changes:
        cuts = [cut - cut[:, window - 1 : window] for cut in cuts]
    return [cut.split([window, horizon], 1) for cut in cuts]


class _Forecaster(torch.nn.Module):
    def __init__(self, layer: str, horizon: int, features: int) -> None:
        super().__init__()
        home = ln_layers.torch if layer.startswith("LayerNorm") else torch.nn
        self.rnn = getattr(home, layer)(features, UNITS, batch_first=True)
        self.head = torch.nn.Linear(UNITS, horizon * features)

    def forward(self, past: torch.Tensor) -> torch.Tensor:
        return self.head(self.rnn(past)[0][:, -1]).view(len(past), -1, past.shape[2])


@torch.no_grad()
def _error(model: _Forecaster, past: torch.Tensor, future: torch.Tensor) -> float:
    forecast = torch.cat([model.eval()(part) for part in past.split(256)])
    return float((forecast - future).square().mean())


def _fit(model: _Forecaster, train: Pairs, valid: Pairs, seed: int) -> None:
    """Leaves the model at its best validation step."""
    rng = np.random.default_rng(seed)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    sample = np.random.default_rng(0).permutation(len(valid[0]))[:768]
    best, best_step, state = np.inf, 0, {}
    for step in range(CHECK_EVERY, MOST_STEPS + 1, CHECK_EVERY):
        model.train()
        for rows in torch.from_numpy(rng.integers(len(train[0]), size=(CHECK_EVERY, BATCH))):
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(train[0][rows]), train[1][rows]).backward()
            optimizer.step()
        if (score := _error(model, valid[0][sample], valid[1][sample])) < best:
            best, best_step, state = score, step, copy.deepcopy(model.state_dict())
        elif step - best_step >= PATIENCE * CHECK_EVERY:
            break
    model.load_state_dict(state)


def forecast(
    layer: str, seed: int, rows: np.ndarray, window: int, horizon: int, changes: bool = False
) -> float:
    """The test error. With `changes`, the model sees and predicts differences from the last row."""
    torch.set_num_threads(1)
    train, valid, test = _split(rows, window, horizon, changes)
    torch.manual_seed(seed)
    model = _Forecaster(layer, horizon, rows.shape[1])
    _fit(model, train, valid, seed)
    return _error(model, *test)


def persistence(rows: np.ndarray, window: int, horizon: int) -> float:
    """The test error of repeating the last row."""
    return float(_split(rows, window, horizon, changes=True)[2][1].square().mean())
