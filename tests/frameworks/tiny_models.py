"""Models of the real architectures with a few random weights, and what they compute."""

import json
from pathlib import Path

TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}"
    "{% for call in turn.tool_calls or [] %}"
    "{% for name, value in call.function.arguments | items %}[{{ name }}={{ value }}]{% endfor %}"
    "{% endfor %}<|im_end|>\n{% endfor %}"
)
TEXT = {
    **{"vocab_size": 272, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16},
    "initializer_range": 0.1,
}


def _save(model, folder):
    """With a tokenizer that has one token for each byte."""
    from transformers import Qwen2Tokenizer

    tokenizer = Qwen2Tokenizer().train_new_from_iterator(
        [], 256, new_special_tokens=["<|im_start|>", "<|im_end|>"], show_progress=False
    )
    tokenizer.eos_token, tokenizer.chat_template = "<|im_end|>", TEMPLATE
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)


def qwen3(folder):
    import torch
    from transformers import Qwen3Config, Qwen3ForCausalLM

    torch.manual_seed(0)
    _save(Qwen3ForCausalLM(Qwen3Config(**TEXT, tie_word_embeddings=True)), folder)


def qwen3_5(folder):
    """As on the hub: with a vision tower, and with both kinds of attention."""
    import torch
    from transformers import Qwen3_5Config, Qwen3_5ForConditionalGeneration

    text = {
        **TEXT,
        "layer_types": ["linear_attention", "full_attention"],
        **{"linear_key_head_dim": 8, "linear_value_head_dim": 8},
        **{"linear_num_key_heads": 2, "linear_num_value_heads": 2},
    }
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    vision |= {"out_hidden_size": 32, "num_position_embeddings": 16}
    torch.manual_seed(0)
    config = Qwen3_5Config(text_config=text, vision_config=vision)
    _save(Qwen3_5ForConditionalGeneration(config), folder)
    Path(folder, "preprocessor_config.json").write_text('{"patch_size": 16}')


def served_loss(folder, text, adapter=None):
    """On this text, of the class that the folder's config.json names."""
    import peft
    import torch
    import transformers

    (name,) = json.loads(Path(folder, "config.json").read_text())["architectures"]
    model = getattr(transformers, name).from_pretrained(folder, dtype=torch.float32)
    model = peft.PeftModel.from_pretrained(model, adapter) if adapter else model
    tokens = torch.tensor([transformers.AutoTokenizer.from_pretrained(folder).encode(text)])
    return model(input_ids=tokens, labels=tokens).loss.item()
