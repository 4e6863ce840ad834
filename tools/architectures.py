#!/usr/bin/env python3
"""Convert well-known architectures to .tflite, at reduced sizes and with seeded random weights.

    architectures.py torch DIRECTORY [NAME...]   needs litert-torch, transformers and ai-edge-quantizer
    architectures.py keras DIRECTORY [NAME...]   needs tensorflow
    architectures.py pretrained DIRECTORY [NAME...]   as torch; full-size, with their published weights

Those packages conflict with one another, so give each command an environment of its own.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

ENCODER = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
TEXT = {"vocab_size": 256, "max_position_embeddings": 40, **ENCODER}
DECODER = {"num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0, **TEXT}
SPEECH = {"conv_dim": (32,) * 3, "conv_stride": (5, 2, 2), "conv_kernel": (10, 3, 3), **ENCODER}
SPEECH |= {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
SEQ2SEQ = {"d_model": 64, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
SEQ2SEQ |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
WINDOWS = {"image_size": 64, "embed_dim": 24, "depths": [2, 2]}
CLIP_IDS = {"bos_token_id": 1, "eos_token_id": 2}

# Name: (class in transformers, input shape or "text", configuration).
TRANSFORMERS = {
    "albert": ("AlbertModel", "text", {"embedding_size": 32, **TEXT}),
    "ast": ("ASTModel", (1, 48, 32), {"max_length": 48, "num_mel_bins": 32, **ENCODER}),
    "beit": ("BeitModel", (1, 3, 64, 64), {"image_size": 64, "use_relative_position_bias": True, **ENCODER}),
    "bloom": ("BloomModel", "text", {"vocab_size": 256, "hidden_size": 64, "n_layer": 2, "n_head": 4}),
    "clip_text": ("CLIPTextModel", "text", TEXT | CLIP_IDS),
    "deberta": ("DebertaV2Model", "text", {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], **TEXT}),
    "gemma2": ("Gemma2Model", "text", {"sliding_window": 8, **DECODER}),
    "gptj": (
        "GPTJModel",
        "text",
        {"vocab_size": 256, "n_positions": 32, "n_embd": 64, "n_layer": 2, "n_head": 4, "rotary_dim": 8},
    ),
    "mobilebert": ("MobileBertModel", "text", {"embedding_size": 32, "intra_bottleneck_size": 32, **TEXT}),
    "mpnet": ("MPNetModel", "text", TEXT),
    "opt": ("OPTModel", "text", {"ffn_dim": 128, "word_embed_proj_dim": 64, **TEXT}),
    "qwen3": ("Qwen3Model", "text", DECODER),
    "roberta": ("RobertaModel", "text", TEXT),
    "sam_vision": (
        "SamVisionModel",
        (1, 3, 96, 96),
        {
            "image_size": 96,
            "window_size": 4,
            "global_attn_indexes": [1],
            "output_channels": 32,
            "mlp_dim": 128,
            **ENCODER,
        },
    ),
    "swinv2": ("Swinv2Model", (1, 3, 64, 64), {"num_heads": [2, 4], "window_size": 4, **WINDOWS}),
    "videomae": ("VideoMAEModel", (1, 4, 3, 32, 32), {"image_size": 32, "num_frames": 4, **ENCODER}),
    "wavlm": ("WavLMModel", (1, 800), SPEECH),
}
LATER_TRANSFORMERS = {
    "bart": ("BartModel", "text", {"vocab_size": 256, "max_position_embeddings": 32, **SEQ2SEQ}),
    "codegen": (
        "CodeGenModel",
        "text",
        {"vocab_size": 256, "n_positions": 32, "n_embd": 64, "n_layer": 2, "n_head": 4, "rotary_dim": 8},
    ),
    "convbert": ("ConvBertModel", "text", {"embedding_size": 64, **TEXT}),
    "deit": ("DeiTModel", (1, 3, 64, 64), {"image_size": 64, **ENCODER}),
    "dpt": (
        "DPTForDepthEstimation",
        (1, 3, 64, 64),
        {
            **ENCODER,
            "num_hidden_layers": 4,
            "image_size": 64,
            "backbone_out_indices": [0, 1, 2, 3],
            "neck_hidden_sizes": [8, 16, 24, 32],
            "fusion_hidden_size": 16,
        },
    ),
    "falcon": (
        "FalconModel",
        "text",
        {"vocab_size": 256, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4},
    ),
    "gpt_neox": ("GPTNeoXModel", "text", TEXT),
    "hiera": ("HieraModel", (1, 3, 64, 64), {"image_size": [64, 64], "embed_dim": 16, "depths": [1, 1, 1, 1]}),
    "hubert": ("HubertModel", (1, 800), SPEECH),
    "mamba": ("MambaModel", "text", {"vocab_size": 256, "hidden_size": 32, "state_size": 8, "num_hidden_layers": 1}),
    "modernbert": (
        "ModernBertModel",
        "text",
        {"local_attention": 8, "pad_token_id": 0, "cls_token_id": 1, "sep_token_id": 2, **CLIP_IDS, **TEXT},
    ),
    "phi3": ("Phi3Model", "text", DECODER | CLIP_IDS),
    "roformer": ("RoFormerModel", "text", TEXT),
    "siglip_vision": ("SiglipVisionModel", (1, 3, 64, 64), {"image_size": 64, **ENCODER}),
    "swin2sr": (
        "Swin2SRForImageSuperResolution",
        (1, 3, 16, 16),
        {**WINDOWS, "image_size": 16, "num_heads": [2, 2], "window_size": 4},
    ),
    "timesformer": ("TimesformerModel", (1, 4, 3, 32, 32), {"image_size": 32, "num_frames": 4, **ENCODER}),
    "yolos": (
        "YolosForObjectDetection",
        (1, 3, 64, 64),
        {"image_size": [96, 96], "num_detection_tokens": 8, **ENCODER},
    ),
}
"""The docs report these apart: they were scored after the rules had been fitted to the others."""
QUANTIZED = ("ast", "qwen3", "roberta", "swinv2", "deit", "gpt_neox", "hubert")


# Name: (Hugging Face model id, input shape or "text").
PRETRAINED = {
    "bert_base": ("google-bert/bert-base-uncased", "text"),
    "dinov2_small": ("facebook/dinov2-small", (1, 3, 224, 224)),
    "distilgpt2": ("distilbert/distilgpt2", "text"),
    "t5_small_encoder": ("google-t5/t5-small", "text"),
    "vit_base": ("google/vit-base-patch16-224", (1, 3, 224, 224)),
    "wav2vec2_base": ("facebook/wav2vec2-base-960h", (1, 16000)),
    "whisper_tiny_encoder": ("openai/whisper-tiny", (1, 80, 3000)),
}


def get_torch_factories(pretrained=False):
    import torch
    import transformers
    from torch import nn
    from torch.nn import functional

    class Outputs(nn.Module):
        def __init__(self, model, forward):
            super().__init__()
            self.model, self.run = model, forward

        def forward(self, *inputs):
            return self.run(self.model, *inputs)

    def create_transformer(class_name, input_spec, settings):
        model_class = getattr(transformers, class_name)
        return attach_inputs(model_class(model_class.config_class(**settings, use_cache=False)), input_spec)

    def load_pretrained(model_id, input_spec):
        model = transformers.AutoModel.from_pretrained(model_id)
        model.config.use_cache = False
        return attach_inputs(model.encoder if model.config.is_encoder_decoder else model, input_spec)

    def attach_inputs(model, input_spec):
        if input_spec != "text":
            return Outputs(model, lambda m, x: m(x)[0]), (torch.randn(input_spec),)
        mask = (torch.arange(16) < 12).long()[None]
        return Outputs(model, lambda m, ids, mask: m(input_ids=ids, attention_mask=mask)[0]), (
            torch.randint(3, 256, (1, 16)),
            mask,
        )

    if pretrained:
        return {name: lambda entry=entry: load_pretrained(*entry) for name, entry in PRETRAINED.items()}

    def build_recurrent(layer):
        return Outputs(layer, lambda m, x: functional.log_softmax(m(x)[0], -1)), (torch.randn(1, 10, 16),)

    def build_style():
        def build_block(inputs, outputs, stride):
            convolution = nn.Conv2d(inputs, outputs, 3, stride)
            return [nn.ReflectionPad2d(1), convolution, nn.InstanceNorm2d(outputs, affine=True), nn.ReLU()]

        up = [nn.Upsample(scale_factor=2), *build_block(32, 3, 1)]
        return nn.Sequential(*build_block(3, 16, 1), *build_block(16, 32, 2), *up), (torch.randn(1, 3, 32, 32),)

    def build_warp():
        def forward(m, x):
            return functional.grid_sample(x, m(x).tanh().permute(0, 2, 3, 1), align_corners=False)

        return Outputs(nn.Conv2d(3, 2, 3, padding=1), forward), (torch.randn(1, 3, 16, 16),)

    def build_codebook():
        def forward(m, x):
            code = m[0](x).transpose(1, 2)
            nearest = (code[:, :, None] - m[1].weight).square().sum(-1).argmin(-1)
            return m[2](m[1](nearest).transpose(1, 2))

        layers = nn.ModuleList([nn.Conv1d(1, 16, 8, 4), nn.Embedding(30, 16), nn.ConvTranspose1d(16, 1, 8, 4)])
        return Outputs(layers, forward), (torch.randn(1, 1, 128),)

    models = {name: lambda row=row: create_transformer(*row) for name, row in TRANSFORMERS.items()}
    models |= {
        "bilstm": lambda: build_recurrent(nn.LSTM(16, 24, bidirectional=True, batch_first=True)),
        "gru": lambda: build_recurrent(nn.GRU(16, 24, 2, batch_first=True)),
        "style": build_style,
    }
    models |= {name: lambda row=row: create_transformer(*row) for name, row in LATER_TRANSFORMERS.items()}
    return models | {"warp": build_warp, "codebook": build_codebook}


def convert_torch(name, create_model, output_directory):
    import litert_torch
    import torch

    torch.manual_seed(0)
    model, inputs = create_model()
    with torch.no_grad():  # Libraries start biases at 0 and scales near it, which would hide wrong results.
        for key, weights in () if name in PRETRAINED else model.named_parameters():
            fan_in = weights[0].numel() if weights.dim() > 1 else 1
            if fan_in > 1:
                weights.normal_(0, fan_in**-0.5)
            else:
                weights.normal_(0 if "bias" in key else 1, 0.1)
    path = output_directory / f"pt_{name}.tflite"
    litert_torch.convert(model.eval(), inputs).export(str(path))
    if name in QUANTIZED:
        quantize_model(path, [sample.numpy() for sample in inputs])


def quantize_model(path, inputs):
    from ai_edge_quantizer import quantizer, recipe

    rng = np.random.default_rng(0)

    def generate_sample(array):
        if array.dtype.kind == "f":
            return rng.standard_normal(array.shape, np.float32)
        return rng.permuted(array, axis=1).astype(np.int32)  # The converter narrows int64 inputs.

    samples = [{f"args_{n}": generate_sample(array) for n, array in enumerate(inputs)} for _ in range(8)]
    tool = quantizer.Quantizer(str(path))
    tool.load_quantization_recipe(recipe.static_wi8_ai8())
    result = tool.quantize(tool.calibrate({"serving_default": samples}))
    path.with_stem(f"{path.stem}_int8").write_bytes(result.quantized_model)


def get_keras_factories():
    import keras
    from keras import layers

    def define_model(shape, build, dtype="float32"):
        def create_model():
            x = keras.Input(shape, batch_size=1, dtype=dtype)
            return keras.Model(x, build(x))

        return create_model

    def build_wavenet(x):
        x = layers.Conv1D(16, 1)(x)
        for rate in (1, 2, 4):
            gates = [
                layers.Conv1D(16, 2, padding="causal", dilation_rate=rate, activation=a) for a in ("tanh", "sigmoid")
            ]
            x = x + layers.Conv1D(16, 1)(gates[0](x) * gates[1](x))
        return layers.Dense(8, activation="log_softmax")(x)

    def build_deeplab(x):
        x = layers.Conv2D(16, 3, 2, "same", activation="relu")(x)
        branches = [layers.SeparableConv2D(8, 3, padding="same", dilation_rate=rate)(x) for rate in (1, 2, 4)]
        pooled = layers.UpSampling2D(16)(layers.GlobalAveragePooling2D(keepdims=True)(x))
        scores = layers.Conv2D(5, 1)(layers.Concatenate()([*branches, pooled]))
        return keras.ops.log_softmax(layers.UpSampling2D(2, interpolation="bilinear")(scores))

    def build_unet3d(x):
        x = layers.Conv3D(8, 3, padding="same", activation="relu")(x)
        y = layers.Conv3DTranspose(8, 2, 2)(layers.Conv3D(16, 3, 2, "same")(x))
        return keras.ops.mean(layers.Concatenate()([x, y]), axis=1)

    def build_grouped_query(x):
        return layers.GroupQueryAttention(8, 4, 2)(x, x, use_causal_mask=True)

    def build_text_lstm(x):
        return layers.Dense(4)(layers.Bidirectional(layers.LSTM(16))(layers.Embedding(64, 16, mask_zero=True)(x)))

    def build_recurrent_audio(x):
        x = layers.Reshape((8, -1))(layers.MaxPool2D()(layers.Conv2D(8, 3, padding="same")(x)))
        return layers.UnitNormalization()(layers.SimpleRNN(16)(layers.GRU(16, return_sequences=True)(x)))

    return {
        "bigru": define_model((10, 16), lambda x: layers.Bidirectional(layers.GRU(16, return_sequences=True))(x)),
        "convlstm": define_model((4, 8, 8, 3), lambda x: layers.ConvLSTM2D(8, 3, padding="same")(x)),
        "wavenet": define_model((32, 4), build_wavenet),
        "deeplab": define_model((32, 32, 3), build_deeplab),
        "deeplab_int8": define_model((32, 32, 3), build_deeplab),
        "gqa_int8": define_model((12, 32), build_grouped_query),
        "text_lstm": define_model((10,), build_text_lstm, "int32"),
        "crnn": define_model((16, 12, 1), build_recurrent_audio),
        "unet3d": define_model((4, 8, 8, 2), build_unet3d),
    }


def convert_keras(name, create_model, output_directory):
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    model, rng = create_model(), np.random.default_rng(0)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if name.endswith("_int8"):
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([rng.standard_normal(model.input_shape, "f4")] for _ in range(8))
    (output_directory / f"keras_{name}.tflite").write_bytes(converter.convert())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("framework", choices=("torch", "keras", "pretrained"))
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("names", nargs="*", help="default: all")
    args = parser.parse_args()
    models, convert = (
        (get_keras_factories(), convert_keras)
        if args.framework == "keras"
        else (get_torch_factories(args.framework == "pretrained"), convert_torch)
    )
    failure_count = 0
    for name in args.names or models:
        try:
            convert(name, models[name], args.output_directory)
            print(f"converted {name}", flush=True)
        except Exception as error:  # One converter's failure should not cost the other models.
            failure_count += 1
            print(f"failed {name}: {str(error)[:200]!r}", flush=True)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
