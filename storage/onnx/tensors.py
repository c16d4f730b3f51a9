"""An ONNX tensor as a Keras tensor. ONNX puts channels first, and Keras puts them last."""

import math
from typing import Any, NamedTuple

import numpy as np
from keras import layers


class Unreadable(Exception):
    """An operator's objection, in words that follow its name."""


class Tensor(NamedTuple):
    """Reshaping and transposing change only `places`, and so add no layer.

    Attributes:
        places: in the ONNX shape of one example, each entry's flat index in the Keras tensor.
        is_nonnegative: a max pool may then pad it with zeros.
    """

    keras: Any
    places: np.ndarray
    is_nonnegative: bool = False

    @classmethod
    def plain(cls, keras: Any) -> "Tensor":
        return cls(keras, np.arange(math.prod(keras.shape[1:])).reshape(keras.shape[1:]))

    @classmethod
    def channels_last(cls, keras: Any, is_nonnegative: bool = False) -> "Tensor":
        return cls(keras, np.moveaxis(cls.plain(keras).places, -1, 0), is_nonnegative)

    @property
    def shape(self) -> tuple[int, ...]:
        """With a batch of one."""
        return 1, *self.places.shape

    def moved(self, places: np.ndarray) -> "Tensor":
        """`places` has the batch's axis too."""
        if places.ndim < 2 or len(places) != 1:
            raise Unreadable("that moves the batch's axis")
        return self._replace(places=places[0])

    def spread(self, constant: np.ndarray) -> np.ndarray:
        """A constant that broadcasts against the ONNX tensor, for the Keras one."""
        if np.broadcast_shapes(constant.shape, self.shape) != self.shape:
            raise Unreadable("with a constant that changes the shape")
        values = np.empty(self.places.size)
        values[self.places.ravel()] = np.broadcast_to(constant, self.shape).ravel()
        values = values.reshape(self.keras.shape[1:])
        channels = values.reshape(-1, values.shape[-1])
        return channels[0] if np.all(channels == channels[0]) else values

    def with_channels_last(self) -> Any:
        return self.arranged(np.moveaxis(self.places, 0, -1))

    def arranged(self, wanted: np.ndarray) -> Any:
        """A Keras tensor whose entries are those at the flat indices `wanted`."""
        x = self.keras
        if np.any(wanted.ravel() != np.arange(wanted.size)):
            # Each axis that is longer than 1 has a stride, and those give the order in memory.
            squeezed = wanted.squeeze()
            strides = [squeezed[tuple(unit)] for unit in np.eye(squeezed.ndim, dtype=int)]
            stored = np.argsort(strides)[::-1]
            if np.any(squeezed.transpose(stored).ravel() != np.arange(wanted.size)):
                raise Unreadable("after a reshape that mixes channels with other axes")
            x = layers.Reshape(squeezed.transpose(stored).shape)(x)
            x = layers.Permute((np.argsort(stored) + 1).tolist())(x)
        return x if x.shape[1:] == wanted.shape else layers.Reshape(wanted.shape)(x)
