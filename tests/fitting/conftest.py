import pytest

import sdeflow


@pytest.fixture(scope="session")
def fitted():
    def preprocess_and_fit(adata, normalize=True, batch=None, **options):
        sdeflow.pp.preprocess(adata, normalize, embed=False, batch=batch)
        sdeflow.tl.fit(adata, progress=False, **options)
        return adata

    return preprocess_and_fit


@pytest.fixture(scope="session")
def tree_fit(fitted):
    return fitted(sdeflow.simulate.branching(1200, 300, seed=11))


@pytest.fixture(scope="session")
def paper_fit(fitted):
    return fitted(sdeflow.simulate.sde(seed=11), normalize=False, model="paper")
