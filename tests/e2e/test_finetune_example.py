"""examples/finetune_gpt2.py gives a folder that transformers loads."""

import pytest
import torch
import transformers

import finetune_gpt2
import oracle
from hub_models import ARCHITECTURES, WithLoss
from oracle import Optimizer

TEXT = "One mesh, two stages, four ranks: the same weights as on a single device. " * 3


def tune(workspace, model, *flags):
    text, tuned = workspace.write("text", ".txt", TEXT), workspace.new_path("tuned")
    losses = finetune_gpt2.main([*map(str, (text, tuned, "--model", model, *flags))])
    tokens = transformers.AutoTokenizer.from_pretrained(tuned)(TEXT).input_ids
    return losses, transformers.AutoModelForCausalLM.from_pretrained(tuned), tokens


def test_a_small_model_gets_pytorchs_weights(workspace):
    model, folder = ARCHITECTURES["gpt2"].small(num_hidden_layers=1), workspace.new_path("small")
    model.save_pretrained(folder)
    letters = ["<|endoftext|>", *sorted(set(TEXT.replace(" ", "Ġ")))]
    vocabulary = {letter: number for number, letter in enumerate(letters)}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)

    losses, tuned, tokens = tune(workspace, folder, "--steps", 3, "--length", 8, "--lr", 1e-3)
    batches = [{"x": x.numpy(), "y": x.numpy()} for x in torch.tensor(tokens[:96]).view(3, 4, 8)]
    adamw = Optimizer("adamw", lr=1e-3, clip_norm=1.0)
    reference = oracle.train(WithLoss(model, ["input_ids", "labels"]), batches, adamw)
    oracle.assert_losses_match(losses, reference.losses)
    for name, value in tuned.named_parameters(prefix="model"):
        # A third of this one is the keys' bias, whose rounding noise AdamW turns into steps.
        if not name.endswith("c_attn.bias"):
            update, wanted = (
                x - reference.initial[name]
                for x in (value.detach().numpy(), reference.parameters[name])
            )
            oracle.assert_close(update, wanted, name, oracle.UPDATE_TOLERANCE)


@pytest.mark.full
def test_gpt2_learns_the_text(workspace):
    name = ARCHITECTURES["gpt2"].published
    _, tuned, tokens = tune(workspace, name, "--steps", 3, "--length", 12)
    rows = torch.tensor(tokens[:48]).view(4, 12)
    original = transformers.AutoModelForCausalLM.from_pretrained(name)
    before, after = (model(rows, labels=rows).loss.item() for model in (original, tuned))
    assert after < 0.9 * before
