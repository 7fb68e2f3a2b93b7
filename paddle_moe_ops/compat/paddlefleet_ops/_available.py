"""What callers ask before they import one of the libraries that paddlefleet_ops bundles."""

is_deep_ep_available = is_deep_gemm_available = lambda: True
is_hybrid_ep_available = is_sonic_moe_available = is_cudnn_frontend_available = lambda: False
is_flash_mask_available = is_flash_mla_available = is_fla_available = lambda: False
is_fast_hadamard_transform_available = is_fla_available
