"""Recurrent PPO on PyTorch. The rollout calls the layer a step at a time, and the update passes
`reset`, so that one call covers every episode in a row.

The generated task shows one of four cues, and some steps later rewards the action that names it.

python -m examples.ppo
"""

import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from ln_layers.torch import LayerNormLSTM

CUES, ENVIRONMENTS, STEPS, UNITS = 4, 32, 32, 64
DISCOUNT, SMOOTHING, CLIP = 0.95, 0.9, 0.2


class Environments:
    def __init__(self) -> None:
        self.cue, self.left = torch.zeros(2, ENVIRONMENTS, dtype=torch.long)

    def observe(self) -> tuple[Tensor, Tensor]:
        """What each agent sees, and whether its episode starts here."""
        starts = self.left == 0
        self.cue = torch.where(starts, torch.randint_like(self.cue, CUES), self.cue)
        self.left = torch.where(starts, torch.randint_like(self.left, 3, 8), self.left)
        shown = nn.functional.one_hot(self.cue, CUES) * starts[:, None]
        return torch.cat([shown, self.left[:, None] == 1], 1).float(), starts

    def act(self, action: Tensor) -> tuple[Tensor, Tensor]:
        """The reward, and whether the episode has ended."""
        self.left -= 1
        return ((action == self.cue) & (self.left == 0)).float(), self.left == 0


class Agent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.memory, self.heads = LayerNormLSTM(CUES + 1, UNITS), nn.Linear(UNITS, CUES + 1)

    def forward(self, seen: Tensor, starts: Tensor, state: tuple | None) -> tuple:
        """Over [steps, environments]: the policy, the value, and the last state."""
        outputs, state = self.memory(seen, state, reset=starts)
        scores = self.heads(outputs)
        return Categorical(logits=scores[..., 1:]), scores[..., 0], state


@torch.no_grad()
def roll_out(agent: Agent, world: Environments, state: tuple | None) -> tuple:
    steps = []
    for _ in range(STEPS):
        seen, starts = world.observe()
        policy, value, state = agent(seen[None], starts[None], state)
        action = policy.sample()
        steps.append(
            (seen, starts, action[0], policy.log_prob(action)[0], value[0], *world.act(action[0]))
        )
    return [torch.stack(each) for each in zip(*steps, strict=True)], state


def advantages(values: Tensor, rewards: Tensor, ends: Tensor) -> Tensor:
    """Generalised advantage estimation. The last step's own value stands in for the next."""
    found, running, following = torch.empty_like(values), 0.0, values[-1]
    for t in reversed(range(STEPS)):
        weight = DISCOUNT * ~ends[t]
        running = rewards[t] + weight * (following + SMOOTHING * running) - values[t]
        found[t], following = running, values[t]
    return found


def main(updates: int = 60) -> None:
    torch.manual_seed(0)
    agent, world, state = Agent(), Environments(), None
    optimizer = torch.optim.Adam(agent.parameters(), 3e-3)
    for update in range(1, updates + 1):
        first = state
        (seen, starts, actions, old, values, rewards, ends), state = roll_out(agent, world, state)
        gain = advantages(values, rewards, ends)
        returns, gain = values + gain, (gain - gain.mean()) / gain.std()
        for _ in range(4):
            policy, value, _ = agent(seen, starts, first)
            ratio = (policy.log_prob(actions) - old).exp()
            loss = -torch.minimum(ratio * gain, ratio.clamp(1 - CLIP, 1 + CLIP) * gain)
            optimizer.zero_grad()
            (loss + (value - returns) ** 2 / 2 - 0.01 * policy.entropy()).mean().backward()
            optimizer.step()
        if update % 10 == 0:
            print(f"update {update}: reward for an episode {rewards.sum() / ends.sum():.2f}")


if __name__ == "__main__":
    main()
