"""Which class Transformers' `AutoTokenizer` chooses for a model."""

from __future__ import annotations

import json
from typing import Any

PLAIN = "TokenizersBackend"  # the class that follows tokenizer.json
_OTHER_NAMES_OF_PLAIN = ["PreTrainedTokenizer", "PythonBackend", "BloomTokenizer"]

# The class that these types of model get, whichever class their files declare.
_IMPOSED = {
    PLAIN: """
        arctic aria beam bigbird_pegasus canary chatlm cohere_asr ernie4_5 ernie4_5_moe flex_olmo fuyu glm glm4
        glm4_moe glm4_moe_lite glm4v glm4v_moe glm_image glmasr got_ocr2 gpt_bigcode granite granitemoe
        granitemoehybrid granitemoeshared h2ovl_chat hyperclovax hyperclovax_vlm internlm2 internlm3 iquestcoder jamba
        kimi_k25 kimi_linear kosmos-2 llava llava_next mimo_v2_flash minicpm3 minicpm_ocr minicpmv minicpmv4_6
        minicpmv4_7 minimax_m2 ministral ministral3 mistral mistral3 mistral_large4 mixtral modernbert
        modernbert-decoder molmo molmo2 nemo_speechlm nemotron nvfp4 nystromformer olmo2 olmo3 olmo_hybrid omniasr
        opencua openvla paddleocr_vl pegasus_x persimmon phi3 phi3_v phimoe pix2struct pixtral pocket_tts smolvlm
        stablelm step3_vl umt5 vipllava voxtral voxtral_realtime xlm-roberta-xl
    """,
    "GPT2Tokenizer": "hyperclovax_vision_v2",
    "Qwen2Tokenizer": "qwen2",
    "Qwen3_5Tokenizer": "qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen4_exp",
    "Siglip2Tokenizer": "siglip2",
}
# The class that these types get if their files declare none.
_DEFAULT = {
    PLAIN: "bloom falcon llama",
    "BertTokenizer": "bert distilbert electra ernie megatron-bert nomic_bert",
    "CohereTokenizer": "cohere cohere2",
    "GemmaTokenizer": "gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text",
    "GPT2Tokenizer": "codegen gpt2 gpt_neo gptj opt phi starcoder2",
    "GPTNeoXTokenizer": "falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv",
    "MPNetTokenizer": "mpnet",
    "Qwen2Tokenizer": "qwen2_moe qwen3 qwen3_moe qwen3_next",
    "RobertaTokenizer": "bart longformer roberta",
    "T5Tokenizer": "mt5 switch_transformers t5",
    "WhisperTokenizer": "whisper",
    "XLMRobertaTokenizer": "xlm-roberta",
}
# Models on the Hub whose declared class Transformers sets aside, by how their names start.
_PLAIN_MODELS = (
    "allenai/dolma2-tokenizer",
    "deepseek-ai/deepseek-coder-",
    "deepseek-ai/deepseek-r1-distill-llama-",
    "google/umt5-small",
    "naver-clova-ix/donut-",
    "salesforce/blip2-flan-t5-",
    "salesforce/blip2-opt-",
    "salesforce/instructblip-flan-t5-",
    "stepfun-ai/step-3.7-",
)


def _listed_under(table: dict[str, str], model_type: str | None) -> str | None:
    return next((name for name, types in table.items() if model_type in types.split()), None)


def class_name(model: str, settings: dict[str, Any], config: dict[str, Any], definition: dict[str, Any]) -> str:
    """The name of the class, without "Fast", or a description of it if its name is not known.

    `settings` is tokenizer_config.json, `config` is config.json, and `definition` is tokenizer.json.
    """
    if model.lower().startswith(_PLAIN_MODELS):
        return PLAIN
    model_type = config.get("model_type")
    imposed = _listed_under(_IMPOSED, model_type)
    if imposed:
        return imposed
    declared: str = settings.get("tokenizer_class") or config.get("tokenizer_class") or ""
    declared = declared.removesuffix("Fast")
    if declared in _OTHER_NAMES_OF_PLAIN:
        return PLAIN
    is_byte_level = '"ByteLevel"' in json.dumps([definition["pre_tokenizer"], definition["decoder"]])
    if declared == "LlamaTokenizer" and is_byte_level:
        return PLAIN
    if declared:
        return declared
    if not model_type:
        return PLAIN
    return _listed_under(_DEFAULT, model_type) or f"the class for models of type {model_type!r}"
