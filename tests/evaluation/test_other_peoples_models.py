"""Models, arrays and folders as people have them give the plain case's answers."""

import base64
import re

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image

import robustlab
from data.sources import load_dataset
from evaluation.prediction import predict_command
from evaluation.subjects.examples import arrays_in, from_source
from evaluation.subjects.subject import make_subject
from flags.data import DataConfig
from flags.evaluation import AttackConfig, parse_eval
from flags.prediction import parse_predict
from storage.opening import open_model
from tests.helpers import dense_network


def subject_of(model, **data):
    opened = open_model(model)
    return make_subject(
        opened, from_source([opened], {k: str(v) for k, v in data.items()}, AttackConfig())
    )


def behind(trained, *front, shape=(14, 14, 1), kind=keras.Sequential):
    model = kind(
        [keras.Input(shape), *front, layers.Flatten(), layers.Dense(32, "relu"), layers.Dense(10)]
    )
    model.set_weights(trained.get_weights())
    return model


def wrapped(trained, wrap):
    image = keras.Input((14, 14, 1))
    return keras.Model(image, wrap(behind(trained)(image)))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.h5", behind),
        ("a.keras", lambda trained: wrapped(trained, lambda f: {"scores": f})),
        ("a.keras", lambda trained: wrapped(trained, lambda f: {"extra": f * 0, "logits": f})),
        ("rate=0.1,seed=1/a.keras", behind),
    ],
)
def test_other_forms_of_a_model(trained, digits, digits_file, tmp_path, name, make):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    make(trained).save(tmp_path / name)
    (path,) = parse_eval([f"--model={tmp_path / name}"]).command.model
    answers = subject_of(path, dataset=digits_file).answers()
    np.testing.assert_array_equal(answers, np.argmax(trained(digits[2]), axis=1))


def test_an_h5_files_code_is_not_run(tmp_path):
    keras.Sequential([keras.Input((2,)), layers.Lambda(lambda x: x * 2)]).save(tmp_path / "a.h5")
    with pytest.raises(robustlab.InputError, match="safe mode"):
        open_model(tmp_path / "a.h5")


def test_two_inputs_and_a_fixed_batch_are_named():
    one, other, fixed = keras.Input((2,)), keras.Input((2,)), keras.Input((2, 1), batch_size=16)
    with pytest.raises(robustlab.InputError, match=r"has 2 inputs.*wrap it"):
        open_model(keras.Model([one, other], one + other))
    with pytest.raises(robustlab.InputError, match="batch size of 16"):
        open_model(keras.Model(fixed, keras.ops.reshape(fixed, (16, 2))))


def test_a_subclass_of_sequential_is_attacked_and_certified(trained, digits):
    own = behind(trained, kind=type("Own", (keras.Sequential,), {}))
    x, y = (a[:20] for a in digits[2:])
    np.testing.assert_array_equal(
        *(robustlab.certify(m, x, y, 0.02, certificate="crown") for m in (own, trained))
    )


def test_channels_first_and_medmnists_keys(trained, digits, tmp_path):
    x, y = digits[2:]
    np.savez(
        tmp_path / "a.npz",
        test_images=x.transpose(0, 3, 1, 2),
        test_labels=y[:, None],
        val_images=x[:9].transpose(0, 3, 1, 2),
        val_labels=y[:9],
    )
    subject = subject_of(behind(trained, shape=(1, 14, 14)), dataset=tmp_path / "a.npz")
    np.testing.assert_array_equal(
        subject.answers() == subject.labels, np.argmax(trained(x), axis=1) == y
    )


def test_a_model_for_another_scale_gets_the_flag_for_it_and_any_script_is_drawn(
    trained, digits, tmp_path
):
    names = [*"零一二三四五六七八九"]
    model = behind(trained, layers.Rescaling(1 / 255))
    report = robustlab.evaluate(model, *digits[2:], attack="fgsm", epsilon=0.1, class_names=names)
    assert any("--pixel_scale=bytes" in check["advice"] for check in report.checks)
    report.save(tmp_path)
    (picture,) = re.findall(r"svg\+xml;base64,([^\"]+)", (tmp_path / "report.html").read_text())
    assert "七" in base64.b64decode(picture).decode()


def test_tf_data_gives_what_arrays_do(digits):
    x, y = digits[2:]
    stream = tf.data.Dataset.from_tensor_slices((x, y))
    for form in (stream, stream.batch(32), stream.map(lambda x, y: (x, tf.one_hot(y, 10)))):
        np.testing.assert_array_equal(arrays_in(form, x.shape[1:])[0], x)
    with pytest.raises(robustlab.InputError, match="never ends"):
        robustlab.evaluate(
            dense_network([np.ones((196, 10)), np.zeros(10)], x.shape[1:]), stream.repeat()
        )


def save_grey(path, level):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((4, 4), level, np.uint8)).save(path)


def level_reader(levels):
    """Its output i is for the grey level `levels[i]`."""
    levels = np.array(levels) / 255
    return dense_network([np.tile(levels / 8, (16, 1)), -(levels**2)], (4, 4, 1))


def test_a_flat_folder_with_a_list_of_labels_is_read_and_predicted(tmp_path):
    for number in range(5):
        save_grey(tmp_path / f"photos/{number:03}.png", 60 * number)
    (tmp_path / "photos/labels.csv").write_text(
        "id;Class\n003;light\n000.png;dark\n001;\n004;light\n"
    )
    config = DataConfig(dataset=str(tmp_path / "photos"), data_dir=str(tmp_path))
    assert list(load_dataset(config).y) == [0, -1, -1, 1, 1]
    (tmp_path / "photos/labels.csv").write_text(
        "id,name,label\n000,004.png,light\n004,000.png,dark\n"
    )
    assert list(load_dataset(config).y) == [0, -1, -1, -1, 1]
    (tmp_path / "photos/labels.csv").write_text("file,label\n007.png,light\n")
    with pytest.raises(
        robustlab.InputError, match="line 2: no images in the folder are named '007"
    ):
        load_dataset(config)

    level_reader([0, 250]).save(tmp_path / "own.keras")
    words = f"--model={tmp_path}/own.keras --dataset={tmp_path}/photos --out={tmp_path}/out.csv"
    predict_command(
        parse_predict(
            [*words.split(), f"--data_dir={tmp_path}", "--class_names=dark,light", "--epsilon=0.1"]
        )
    )
    found = pd.read_csv(tmp_path / "out.csv")
    assert list(found.file) == [f"{number:03}.png" for number in range(5)]
    assert list(found.prediction) == ["dark"] * 3 + ["light"] * 2
    assert list(found.broken) == [False, False, True, False, False]
