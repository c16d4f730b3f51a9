"""A backbone as the network, and as the teacher."""

import logging

import keras
import numpy as np
import pytest

import robustlab
from core.formats import read_json
from evaluation.report.choice import choice_record
from models.networks.backbones.hub import download
from tests import hub
from tests.helpers import photo_folder
from training.plan import make_plan
from training.request import RunRequest
from training.summary import describe_plan
from training.teachers import backbone as backbone_teacher


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    photo_folder(folder := tmp_path_factory.mktemp("photos"), sorts=True)
    return folder


def test_a_head_learns_from_every_label_where_a_fifth_would_say_little(photos, tmp_path, caplog):
    caplog.set_level(logging.INFO, "robustlab")
    folder = robustlab.train(network=hub.DINOV2, dataset=photos, out=tmp_path / "head")
    result, model = (
        read_json(folder / "result.json"),
        keras.saving.load_model(folder / "model.keras"),
    )
    assert (result["labels"], result["test_examples"], result["cross_validated_examples"]) == (
        90,
        0,
        90,
    )
    assert result["clean_error"] == result["cross_validated_error"] == 0
    assert caplog.text.index("a cross-validated error of 10%") < caplog.text.index(
        "Cross-validated"
    )
    assert read_json(folder / "revisions.json")[hub.DINOV2] == "a" * 40
    plan = make_plan(RunRequest.of(network=hub.DINOV2, dataset=photos))
    np.testing.assert_array_equal(np.argmax(model(plan.inputs(np.arange(90))), 1), plan.dataset.y)
    with pytest.raises(robustlab.InputError, match="no labelled rows that the model was not"):
        robustlab.evaluate(folder)


@pytest.mark.usefixtures("one_step_attack")
@pytest.mark.slow
def test_teacher_and_student_share_their_test_rows_at_two_sizes(
    photos, tmp_path, hub_cache, monkeypatch
):
    """The run is also stopped before its teacher, and meanwhile the hub's main branch moves."""
    hub.publish(hub_cache, name := "hf://pinned/dinov2", "1" * 40, *hub.tiny_dinov2())
    flags = {"teacher": name, "dataset": photos, "labels": 30, "network": "linear", "steps": 20}
    with monkeypatch.context() as stopping, pytest.raises(KeyboardInterrupt):
        stopping.setattr(
            "training.pipeline.teach", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        robustlab.train(out=tmp_path / "run", **flags)
    hub.publish(hub_cache, name, "2" * 40, *hub.tiny_dinov2(seed=1))
    download.cache_clear()
    folder = robustlab.train(out=tmp_path / "run", **flags)
    assert f"--network={name}@{'1' * 40}" in (folder / "teacher/flags.cfg").read_text()

    plan, results = (
        make_plan(RunRequest.of(**flags)),
        [read_json(f / "result.json") for f in (folder, folder / "teacher")],
    )
    assert results[0]["split_hash"] == results[1]["split_hash"]
    assert keras.saving.load_model(folder / "teacher/model.keras").input_shape[1] == 56
    assert plan.dataset.input_shape[0] == 32
    taught = np.load(folder / "teacher_labels.npy")
    np.testing.assert_array_equal(taught, plan.dataset.y[plan.split.unlabeled])

    report = read_json(folder / "report/report.json")
    teacher, student = report["choice"]["teacher"], report["choice"]["student"]
    assert (teacher["clean_error"], teacher["attacked_examples"]) == (0, 18)
    assert student["robust_error"] == report["results"][0]["robust_error"]
    assert teacher["seconds_per_image"] > student["seconds_per_image"] > 0
    assert "Teacher or student?" in (folder / "report/report.html").read_text()
    assert (
        robustlab.evaluate(folder / "teacher", attack="fgsm", epsilon=0).to_dict()["examples"] == 18
    )

    # As a finished run, that teacher also keeps its size and its test rows.
    again = make_plan(RunRequest.of(**flags | {"teacher": folder / "teacher"}))
    assert again.dataset.input_shape[0] == 32 and set(again.split.test) <= set(plan.split.test)


@pytest.mark.slow
def test_a_backbone_that_loses_to_a_small_network_does_not_teach(
    digits_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(backbone_teacher, "_TRIAL_STEPS", 60)
    flags = {"dataset": digits_file, "labels": 200, "network": "linear", "steps": 2}
    folder = robustlab.train(teacher=hub.DINOV2, report=False, out=tmp_path / "run", **flags)
    result = read_json(folder / "result.json")
    trial = result["teacher"]
    assert not trial["is_used"] and trial["backbone_error"] > trial["small_network_error"]
    assert "the teacher ssdrl" in result["additions"]
    assert "--network=cnn" in (folder / "teacher/flags.cfg").read_text()


@pytest.mark.slow
def test_steps_train_the_head_and_leave_a_frozen_backbone_alone(
    digits, digits_file, tmp_path, monkeypatch
):
    monkeypatch.setattr("models.networks.backbones.network._LEAST_SIDE_OF_A_RESNET", 20)
    flags = {"dataset": digits_file, "labels": 200, "data_dir": tmp_path}
    folder = robustlab.train(network=hub.RESNET, steps=2, out=tmp_path / "big", **flags)
    model, result = (
        keras.saving.load_model(folder / "model.keras"),
        read_json(folder / "result.json"),
    )
    assert result["clean_error"] == np.mean(np.argmax(model(digits[2]), axis=1) != digits[3]) < 0.6
    first = download(hub.RESNET).weights["conv1.weight"].transpose(2, 3, 1, 0)
    np.testing.assert_array_equal(model.get_layer("backbone").get_weights()[0], first)

    student = robustlab.train(
        teacher=folder, network="linear", steps=2, out=tmp_path / "small", **flags
    )
    plan = make_plan(RunRequest.of(teacher=folder, **flags))
    answers = np.argmax(model(plan.inputs(plan.split.unlabeled)), axis=1)
    np.testing.assert_array_equal(np.load(student / "teacher_labels.npy"), answers)
    assert read_json(student / "result.json")["teacher_labels"] == 200


@pytest.mark.parametrize(
    ("flags", "radius", "levels"),
    [({}, 0.5, "2.3"), ({"network": "lipschitz"}, 0.141, "0.649"), ({"image_size": 64}, 1, "2.3")],
)
def test_the_radius_of_photos_follows_from_the_network(photos, flags, radius, levels):
    plan = make_plan(RunRequest.of(dataset=photos, **flags))
    assert plan.settings.eval_epsilon == radius < plan.facts.radii["l2"]
    words = describe_plan(plan)
    assert f"every pixel by {levels} of 255 levels" in words
    assert "18 test rows say little" in words and f"--teacher={hub.DINOV2}" in words
    assert not len(plan.split.validation)


def test_a_radius_that_breaks_every_row_is_named_early(photos, tmp_path, caplog):
    caplog.set_level(logging.INFO, "robustlab")
    flags = {"dataset": photos, "network": "linear", "steps": 20, "validate_every": 5}
    robustlab.train(eval_epsilon=40, out=tmp_path / "run", **flags)
    assert "Expect most to be broken" in caplog.text
    assert caplog.text.index("breaks all or nearly all") < caplog.text.index("Clean test error")


@pytest.mark.parametrize(("attacked", "status"), [(0.4, "pass"), (0.85, "pass"), (0.4, "fail")])
def test_only_a_student_that_stands_its_attack_is_advised_against_one(attacked, status):
    model = {"name": "run", "main_result": 0, "results": [{"robust_error": attacked}]}
    model |= {"classes": [{"examples": 50, "attacked_recall": 1 - attacked}] * 10}
    model |= {"checks": [{"status": status}]}
    result = {"clean_error": 0.3, "independent_examples": 500, "seconds_per_image": 0.001}
    result["teacher"] = {"clean_error": 0.1, "seconds_per_image": 0.03}
    advice = choice_record(model, result)["advice"]
    assert "20.0 points lower." in advice and "30 times as fast" in advice
    assert ("tamper" in advice) != ("Neither" in advice)
    assert ("tamper" in advice) == ((attacked, status) == (0.4, "pass"))


def test_no_steps_need_a_frozen_backbone(digits_file):
    with pytest.raises(robustlab.InputError, match="--steps=0 trains nothing"):
        make_plan(RunRequest.of(dataset=digits_file, steps=0))
