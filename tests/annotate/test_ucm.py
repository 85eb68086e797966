import ucm_annotate

from carving.annotate.concepts import read_concepts
from carving.annotate.samples import samples_of
from tests.support import read_csv


def test_the_experiment_learns_from_the_benchmarks_training_captions_alone(real_data):
    folder = real_data / "ucmerced"
    splits, concepts = ucm_annotate.complete_splits(folder), read_concepts(ucm_annotate.CONCEPTS)
    tables = {
        split: {
            (folder / "split" / row["image"]).resolve(): row["labels"]
            for row in read_csv(folder / "split" / name)
        }
        for split, name in (
            ("train", "train_all_labels.csv"),
            ("val", "val_all_labels.csv"),
            ("test", "test.csv"),
        )
    }
    del tables["train"][folder / "Images/airplane/airplane01.jpg"]  # test has a copy
    for split, table in tables.items():
        assert {image: ";".join(labels) for image, labels in splits[split]} == table
    labels = ucm_annotate.training_labels(folder / "captions.csv", splits["train"], concepts)
    assert {image: ";".join(found) for image, found in labels["all-labels"].found} == tables["train"]
    assert set(labels["captions"].found.images) < set(labels["synonyms"].found.images) <= set(tables["train"])
    truth = samples_of(splits["val"], splits["val"].labels.names, "val").labels
    assert ucm_annotate.without_new_concepts(truth, 0).known.any(axis=0).sum() == 12
