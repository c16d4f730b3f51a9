"""What a radius around an enlarged image means for the file that it was made from.

Each of the file's values is spread over several of the network's, and so is any change to it.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf


class Enlargement(NamedTuple):
    """The first two attributes have an entry for each file.

    Attributes:
        gain: how many of the network's values come from one of the file's; 1 unless it is more.
        rounded: how many of the network's values were then rounded to a whole grey level.
        level: the size of one grey level in the network's input space.
    """

    gain: Any
    rounded: Any
    level: float

    @classmethod
    def of(cls, file_shapes: Any, shape: tuple[int, ...], level: float) -> "Enlargement":
        """Each file has a height, a width and 1 or 3 colours. The network takes `shape`."""
        file_shapes, wanted = tf.cast(file_shapes, tf.float32), np.array(shape, np.float32)
        zooms = wanted / file_shapes
        gain = tf.maximum(zooms[:, 0] * zooms[:, 1] * tf.maximum(zooms[:, 2], 1), 1)
        only_repeats = tf.reduce_all(wanted % file_shapes == 0, axis=1)
        return cls(gain, tf.where(only_repeats | (gain == 1), 0.0, np.prod(wanted)), level)

    def in_the_network(self, radius: float, order: float) -> np.ndarray:
        """The radii that cover each file's changes by `radius`, in the norm of this order."""
        if not radius:
            return np.zeros(len(self.gain))
        stretch = np.asarray(self.gain, float) ** (1 / order)
        return radius * stretch + np.asarray(self._rounding(order), float)

    def in_the_file(self, radii: Any, order: float) -> tf.Tensor:
        """The other way round."""
        return tf.maximum(radii - self._rounding(order), 0) / self.gain ** (1 / order)

    def _rounding(self, order: float) -> tf.Tensor:
        """The clean and the attacked image are each rounded by up to half a level."""
        return self.level * tf.sign(self.rounded) * self.rounded ** (1 / order)


def grey_level_in(space: str, deviation: Any) -> float | None:
    """None in the ZCA space, whose distances exist only at the network's own size."""
    unit = 128 / 255 if space == "signed" else float(np.min(deviation))
    return None if space == "zca" else 1 / 255 / unit
