"""`sdeflow check`."""

from argparse import Namespace
from functools import partial

from sdeflow import io
from sdeflow.cli.config import build_config, has_config, prefix_config_errors
from sdeflow.config.studies import Study, read_studies
from sdeflow.workflow.labels import check_labels


def main(arguments: Namespace) -> None:
    for study in read_studies(build_config(arguments)["studies"]).values():
        if has_config(arguments):
            print(f"Study {study.name!r}")
        with prefix_config_errors(study, arguments):
            print(describe(study) if study.has_files else "Its counts are made when it runs.")
    print("Ready for `sdeflow run`.")


def describe(study: Study) -> str:
    labels = partial(
        check_labels, clusters=study.clusters, named_clusters=study.named_clusters, embedding=study.embedding
    )
    return io.describe_input(study.source(), study.preprocess.normalize, labels)
