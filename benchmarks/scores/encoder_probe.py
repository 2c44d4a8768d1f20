"""How precisely an encoder's features show Push-T's block: the median error of a fit to other episodes."""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, GroupKFold

from benchmarks.tasks import pusht_camera
from tianshou_ext import load, load_episodes
from tianshou_ext.nn.features import pretrained_encoder
from tianshou_ext.storage.files import write_text

EVERY = 12  # frames


def errors(features: np.ndarray, states: np.ndarray, episode: np.ndarray) -> dict[str, float]:
    """In the 512 units of the scene's side, and in degrees."""
    x, tested = (
        (features - features.mean(0)) / features.std(0).mean() / features.shape[1] ** 0.5,
        episode % 4 == 0,
    )
    pose = np.c_[(states[:, 2:4] - 256) / 100, np.sin(states[:, 4]), np.cos(states[:, 4])]
    grid = {"alpha": [1e-3, 1e-1], "gamma": [0.03, 0.3]}
    search = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=GroupKFold(3))
    guess = search.fit(x[~tested], pose[~tested], groups=episode[~tested]).predict(x[tested])
    turn = np.angle(np.exp(1j * (np.arctan2(*guess[:, 2:].T) - states[tested, 4])), deg=True)
    miss = 100 * np.linalg.norm(guess[:, :2] - pose[tested, :2], axis=1)
    return {"position_error": float(np.median(miss)), "angle_error": float(np.median(abs(turn)))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("encoder", help="a pretrained model's name, or the folder of a clone")
    parser.add_argument("--data", required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    is_clone = Path(args.encoder, "policy.pt").exists()
    encoder = load(args.encoder).features.encoder if is_clone else pretrained_encoder(args.encoder)
    (env := pusht_camera.make()).reset(seed=args.seed)
    episodes = [np.asarray(one.obs)[::EVERY] for one in load_episodes(args.data)]
    with torch.no_grad():
        frames = (torch.tensor(np.array(pusht_camera.rendered(env, states))) for states in episodes)
        features = torch.cat([encoder.eval()(one.movedim(-1, 1).float()) for one in frames]).numpy()
    episode = np.repeat(np.arange(len(episodes)), list(map(len, episodes)))
    write_text(args.out / "result.json", json.dumps(errors(features, np.concatenate(episodes), episode)))


if __name__ == "__main__":
    main()
