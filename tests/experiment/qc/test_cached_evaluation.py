"""QC of many logs, in batches and through the cache."""

from experiment.qc import cached_evaluation
from experiment.qc.evaluation import evaluate_chain
from experiment.selection.runs import load_runs
from tools.virtual_runs import simulate_attempt


def test_batched_evaluation_matches_direct_evaluation_and_frees_the_inputs(tmp_path, monkeypatch):
    monkeypatch.setattr(cached_evaluation, "CHAINS_PER_BATCH", 2)
    for trial_count in range(2, 7):
        simulate_attempt(tmp_path, "robot", f"trials={trial_count}", participant=f"00{trial_count}")
    chains = [run.chains[0] for run in load_runs(tmp_path)]
    results = [result for (result,) in cached_evaluation.evaluate_chains_with_cache(chains)]
    assert not any("inputs" in vars(chain.first) for chain in chains)
    assert [(result.attempt, result.summary, result.findings) for result in results] == [
        (result.attempt, result.summary, result.findings) for (result,) in map(evaluate_chain, chains)
    ]
