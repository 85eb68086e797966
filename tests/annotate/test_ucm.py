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
        assert {example.image: ";".join(example.labels) for example in splits[split]} == table
    labels = ucm_annotate.training_labels(folder / "captions.csv", splits["train"], concepts)
    assert {one.image: ";".join(one.labels) for one in labels["all-labels"].examples()} == tables["train"]
    assert set(labels["captions"].images) < set(labels["synonyms"].images) <= set(tables["train"])
    truth = samples_of(splits["val"], labels["captions"].names, "val").truth
    assert ucm_annotate.without_new_concepts(truth, 0).judged.any(axis=0).sum() == 12
