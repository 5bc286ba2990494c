"""Split a log into the frames that a servo is fitted to and the frames that check the fit."""

from collections.abc import Container, Sequence
from typing import TypeVar

Episode = TypeVar("Episode")


def hold_out(
    episodes: Sequence[Episode],
    lengths: Sequence[int],
    chosen: Container[int],
    fair_share: tuple[float, float],
    tail_start: int,
) -> tuple[list[tuple[Episode, int, int]], list[tuple[Episode, int, int]]]:
    """The fitted and the held-out segments, each an episode, its first frame and its end.

    Whole episodes are the better check, so the `chosen` ones are held out if their share of the
    frames is within `fair_share`. Otherwise the end of the log is held out.

    Args:
        lengths: the usable frames of each episode.
        chosen: indices into `episodes`.
        tail_start: the frame at which that end begins, counted through all episodes.
    """
    chosen_frames = sum(length for index, length in enumerate(lengths) if index in chosen)
    by_episode = fair_share[0] <= chosen_frames / sum(lengths) <= fair_share[1]
    fitted, held_out, frames_before = [], [], 0
    for index, (episode, length) in enumerate(zip(episodes, lengths, strict=True)):
        if by_episode:
            split = 0 if index in chosen else length
        else:
            split = min(max(tail_start - frames_before, 0), length)
        if split > 0:
            fitted.append((episode, 0, split))
        if split < length:
            held_out.append((episode, split, length))
        frames_before += length
    return fitted, held_out
