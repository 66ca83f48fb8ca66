import pytest

from tests.integrations.training import ON_TWO_RANKS, runs
from tests.support import rows, run_script


@pytest.mark.slow
def test_trials_in_a_row_on_two_ranks_stay_apart_and_each_names_the_rank_with_a_slow_loader():
    pytest.importorskip("transformers")
    pytest.importorskip("torchtnt")
    run_script(
        """
        import time
        import torch, torch.distributed as dist, transformers
        from torchtnt.framework import AutoUnit, train
        from provtrack.integrations import mlbench, torchtnt
        from provtrack.integrations.transformers import ProvtrackCallback

        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 100
            def __getitem__(self, index):
                time.sleep(0.05 * dist.get_rank())
                return {"input_ids": torch.tensor([1, 2]), "labels": torch.tensor([1, 2])}

        class Unit(AutoUnit):
            def configure_optimizers_and_lr_scheduler(self, module):
                return torch.optim.SGD(module.parameters(), lr=0.1), None
            def compute_loss(self, state, data):
                return self.module(**data).loss, None

        def model():
            sizes = dict(vocab_size=4, n_positions=2, n_embd=4, n_layer=1, n_head=1)
            return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))

        args = transformers.TrainingArguments(
            use_cpu=True, max_steps=40, per_device_train_batch_size=1, save_strategy="no",
            average_tokens_across_devices=False,
        )
        callbacks = [ProvtrackCallback("transformers")]
        transformers.Trainer(model(), args, train_dataset=Data(), callbacks=callbacks).train()

        unit = Unit(module=model(), device=torch.device("cpu"), strategy="ddp")
        callbacks = [torchtnt.ProvtrackCallback("torchtnt")]
        train(unit, torch.utils.data.DataLoader(Data()), max_steps=40, callbacks=callbacks)

        (tracker := mlbench.Tracker([], 1, dist.get_rank())).start()
        for index in range(40):
            tracker.batch_start()
            batch = Data()[index]
            tracker.record_batch_load()
            dist.all_reduce(batch["labels"])
            tracker.record_batch_agg()
            tracker.batch_end()
        dist.destroy_process_group()
        """,
        launcher=ON_TWO_RANKS,
    )
    assert [(v.experiment, v.status, rows(v.stragglers(), "rank", "phase")) for v in runs()] == [
        ("transformers", "finished", [(1, "data")]),
        ("torchtnt", "finished", [(1, "data")]),
        ("mlbench", "finished", [(1, "batch_load")]),
    ]
