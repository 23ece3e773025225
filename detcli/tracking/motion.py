"""A constant-velocity Kalman filter for boxes, with the noise levels of DeepSORT and ByteTrack.

Centre x, centre y, width and height move independently, so each has a 2 x 2 covariance of its own.
A state is (5, 4): for each of the four, the value, its velocity and the covariance's three entries.
"""

import numpy as np

STEP = 1 / 30  # seconds: the unit of time that the noise levels are for
POSITION_NOISE, VELOCITY_NOISE = 1 / 20, 1 / 160  # standard deviations, as shares of a box's size
VALUE, VELOCITY, VARIANCE, COVARIANCE, VELOCITY_VARIANCE = range(5)


def start(boxes: np.ndarray) -> np.ndarray:
    """States (N, 5, 4) for `xyxy` boxes (N, 4) of unknown velocity."""
    states = np.zeros((len(boxes), 5, 4))
    states[:, VALUE] = _centred(boxes)
    states[:, VARIANCE] = _variance(states, 2 * POSITION_NOISE)
    states[:, VELOCITY_VARIANCE] = _variance(states, 10 * VELOCITY_NOISE)
    return states


def predict(states: np.ndarray, seconds: float) -> None:
    """Move the states on in time."""
    steps = seconds / STEP
    value, velocity, variance, covariance, velocity_variance = states.transpose(1, 0, 2)
    variance += steps * (2 * covariance + steps * velocity_variance)
    variance += steps * _variance(states, POSITION_NOISE)
    covariance += steps * velocity_variance
    velocity_variance += steps * _variance(states, VELOCITY_NOISE)
    value += steps * velocity
    value[:, 2:] = value[:, 2:].clip(1)


def corrected(states: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The states, after each has been measured at its `xyxy` box."""
    value, velocity, variance, covariance, velocity_variance = states.transpose(1, 0, 2)
    spread, error = _spread(states), _centred(boxes) - value
    gain, velocity_gain = variance / spread, covariance / spread
    parts = (
        value + gain * error,
        velocity + velocity_gain * error,
        variance * (1 - gain),
        covariance * (1 - gain),
        velocity_variance - velocity_gain * covariance,
    )
    return np.stack(parts, 1)


def boxes_of(states: np.ndarray) -> np.ndarray:
    """The `xyxy` boxes (N, 4) that the states expect."""
    centres, halves = states[:, VALUE, :2], states[:, VALUE, 2:] / 2
    return np.concatenate([centres - halves, centres + halves], 1)


def _spread(states: np.ndarray) -> np.ndarray:
    return states[:, VARIANCE] + _variance(states, POSITION_NOISE)


def _variance(states: np.ndarray, share: float) -> np.ndarray:
    return (share * states[:, VALUE, [2, 3, 2, 3]]) ** 2


def _centred(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], 1)
