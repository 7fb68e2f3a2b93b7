# The operator registry: the only place where an op is declared. After an edit, run
# `python -m tools.generate`. docs/development.md describes the fields.

# ---------------------------------------------------------------------------------------- dispatch

- op : moe_gate_dispatch
  args : (Tensor x, Tensor gate_logits, Tensor corr_bias, int64_t k, int64_t capacity, bool use_pad)
  output : Tensor(y), Tensor(combine_weights), Tensor(scatter_index), Tensor(expert_offset), Tensor(expert_id)
  infer_meta :
    func : MoeGateDispatchInferMeta
  kernel :
    func : moe_gate_dispatch
    data_type : x
    dtypes : &floats [float32, float64, float16, bfloat16]
  optional : corr_bias
  backward : moe_gate_dispatch_backward
  doc : |
    Choose each token's k experts and copy its row to each of them.

    A token takes its k best values of `gate_logits + corr_bias`, best first. Ties go to the lower
    expert, and NaN ranks highest. There is no softmax and no renormalisation. Each expert queues
    its pairs, by (choice, token) with padding and by (token, choice) without, and drops those
    past `capacity`. Row 0 is a real row, so only a weight of 0 marks a dropped pair.

    Gradients reach `x` and `gate_logits` through the pairs whose weight is not 0.
  describe :
    x : &x "[S, H] token rows."
    gate_logits : &gate_logits "[S, E] float32 scores, usually probabilities."
    corr_bias : &corr_bias "[E] float32, or None. It steers the choice, is not in the weights and gets no gradient."
    k : &k Choices per token, from 1 to E.
    capacity : &capacity The most rows that an expert keeps, C.
    use_pad : Whether every expert gets C rows. If not, it gets one for each pair, zero if dropped.
    y : "[E * C, H] with padding, else [S * k, H]. Unweighted copies of x; other rows are 0."
    combine_weights : &weights_out "[S, k] float32, the chosen values of gate_logits; 0 if dropped."
    scatter_index : "[k, S] int32, each pair's row in y; 0 if dropped."
    expert_offset : &offset_out "[E] int64, the inclusive running total of pairs per expert, before dropping."
    expert_id : &id_out "[S, k] int32, the chosen experts, also of dropped pairs."

- backward_op : moe_gate_dispatch_backward
  args : (Tensor x, Tensor gate_logits, Tensor combine_weights, Tensor scatter_index, Tensor expert_id, Tensor y_grad, Tensor combine_weights_grad)
  output : Tensor(x_grad), Tensor(gate_logits_grad)
  infer_meta : &gate_backward_meta
    func : DispatchBackwardInferMeta
    param : [x, gate_logits, y_grad, combine_weights_grad]
  kernel :
    func : moe_gate_dispatch_grad
    param : &gate_grad_param [combine_weights, scatter_index, expert_id, y_grad, combine_weights_grad]
    data_type : x
  optional : y_grad, combine_weights_grad
  no_need_buffer : x, gate_logits

- op : moe_gate_dispatch_grad
  args : (Tensor combine_weights, Tensor scatter_index, Tensor expert_id, Tensor y_grad, Tensor combine_weights_grad, int64_t k, int64_t capacity, bool use_pad, int64_t num_experts = None)
  output : Tensor(x_grad), Tensor(gate_logits_grad)
  infer_meta :
    func : MoeGateDispatchGradInferMeta
  kernel :
    func : moe_gate_dispatch_grad
    param : *gate_grad_param
    data_type : y_grad
    dtypes : *floats
  optional : combine_weights_grad
  keyword_only : num_experts
  name_argument : false
  doc : |
    The gradient of `moe_gate_dispatch`, for use inside a `PyLayer`.

    A pair is live if its weight is not 0. `x_grad` sums the rows of `y_grad` of each token's live
    pairs, unweighted, and each live pair hands its weight's gradient to its expert's score.
  describe :
    combine_weights : &saved The forward op's output.
    scatter_index : *saved
    expert_id : *saved
    y_grad : &y_grad The gradient of y, in y's shape.
    combine_weights_grad : &weights_grad_in "[S, k] float32, or None for zeros."
    k : &same As in the forward op.
    capacity : *same
    use_pad : *same
    num_experts : E. Needed when use_pad is False or capacity is 0; otherwise y_grad's shape tells it.
    x_grad : &x_grad "[S, H], in y_grad's dtype."
    gate_logits_grad : &logits_grad "[S, E] float32."

- op : moe_gate_dispatch_permute
  args : (Tensor x, Tensor gate_logits, Tensor corr_bias, int64_t k, int64_t capacity, int64_t world_size)
  output : Tensor(y), Tensor(combine_weights), Tensor(scatter_index), Tensor(expert_offset), Tensor(expert_id)
  infer_meta :
    func : MoeGateDispatchPermuteInferMeta
  kernel :
    func : moe_gate_dispatch_permute
    data_type : x
    dtypes : *floats
  optional : corr_bias
  backward : moe_gate_dispatch_permute_backward
  doc : |
    Padded `moe_gate_dispatch`, with y laid out for one all-to-all per local expert.

    With L = E / world_size, expert e sits at `y[e % L, e // L]`. `scatter_index` is not permuted:
    it suits the rows after the exchange has restored expert order, and does not index this y.
  describe :
    x : *x
    gate_logits : *gate_logits
    corr_bias : *corr_bias
    k : *k
    capacity : *capacity
    world_size : The number of ranks, W. It must divide E.
    y : "[L, W, C, H]. Unweighted copies of x; other rows are 0."
    combine_weights : *weights_out
    scatter_index : "[k, S] int32, e * C + slot; 0 if dropped."
    expert_offset : *offset_out
    expert_id : *id_out

- backward_op : moe_gate_dispatch_permute_backward
  args : (Tensor x, Tensor gate_logits, Tensor combine_weights, Tensor scatter_index, Tensor expert_id, Tensor y_grad, Tensor combine_weights_grad, int64_t capacity, int64_t world_size)
  output : Tensor(x_grad), Tensor(gate_logits_grad)
  infer_meta : *gate_backward_meta
  kernel :
    func : moe_gate_dispatch_permute_grad
    param : &permute_grad_param [combine_weights, scatter_index, expert_id, y_grad, combine_weights_grad, capacity, world_size]
    data_type : x
  optional : y_grad, combine_weights_grad
  no_need_buffer : x, gate_logits

- op : moe_gate_dispatch_permute_grad
  args : (Tensor combine_weights, Tensor scatter_index, Tensor expert_id, Tensor y_grad, Tensor combine_weights_grad, int64_t k, int64_t capacity, int64_t world_size)
  output : Tensor(x_grad), Tensor(gate_logits_grad)
  infer_meta :
    func : MoeGateDispatchPermuteGradInferMeta
  kernel :
    func : moe_gate_dispatch_permute_grad
    param : *permute_grad_param
    data_type : y_grad
    dtypes : *floats
  optional : combine_weights_grad
  name_argument : false
  doc : The gradient of `moe_gate_dispatch_permute`, for use inside a `PyLayer`.
  describe :
    combine_weights : *saved
    scatter_index : *saved
    expert_id : *saved
    y_grad : *y_grad
    combine_weights_grad : *weights_grad_in
    k : *same
    capacity : *same
    world_size : *same
    x_grad : *x_grad
    gate_logits_grad : *logits_grad

- op : moe_gate_dispatch_partial_nosoftmaxtopk
  args : (Tensor x, Tensor combine_weights, Tensor expert_id, int64_t k, int64_t capacity, int64_t num_experts, bool use_pad, int64_t expert_start_index, int64_t expert_end_index, bool reverse_token_drop)
  output : Tensor(y), Tensor(combine_weights_out), Tensor(scatter_index), Tensor(scatter_index_rev), Tensor(expert_offset), Tensor(expert_nums_local)
  infer_meta :
    func : MoeGateDispatchPartialInferMeta
  kernel :
    func : moe_gate_dispatch_partial
    data_type : x
    dtypes : *floats
  backward : moe_gate_dispatch_partial_backward
  doc : |
    Copy token rows to the local experts among those that the caller has chosen.

    Each local expert queues its pairs by (choice, token) and keeps `capacity` of them, which then
    take its rows in token order. A token may name one expert several times.

    Without padding the number of rows R depends on the data, so the op waits for the device once
    and cannot be captured in a CUDA graph. If it then keeps nothing, y is one row of zeros and
    `scatter_index_rev` is a 0-dimensional 0.

    Gradients reach `x` and `combine_weights` through the pairs whose output weight is not 0.
  describe :
    x : *x
    combine_weights : "[S, k] float32. Weights play no part in dropping."
    expert_id : "[S, k] int32. Ids outside [0, E) are neither served nor counted."
    k : *k
    capacity : *capacity
    num_experts : The number of experts on all ranks, E.
    use_pad : Whether every local expert gets C rows. If not, kept rows are packed with no gaps.
    expert_start_index : The first local expert.
    expert_end_index : One past the last local expert, at most E.
    reverse_token_drop : Keep the last C pairs of a queue instead of the first. Only without padding.
    y : "[R, H]. Unweighted copies of x; padding rows are 0."
    combine_weights_out : "[S, k] float32, the input weight; 0 if dropped or not local."
    scatter_index : "[k, S] int32, each pair's row in y; 0 if dropped or not local."
    scatter_index_rev : "[R] int32, each row's token; S on padding rows."
    expert_offset : "[E] int64, plain counts (no running total) for all experts, before dropping."
    expert_nums_local : "[E] int64, 0 if not local; else the count, capped at C only without padding."

- backward_op : moe_gate_dispatch_partial_backward
  args : (Tensor x, Tensor combine_weights_out, Tensor scatter_index, Tensor y_grad, Tensor combine_weights_out_grad)
  output : Tensor(x_grad), Tensor(combine_weights_grad)
  infer_meta :
    func : DispatchBackwardInferMeta
    param : [x, combine_weights_out, y_grad, combine_weights_out_grad]
  kernel :
    func : moe_gate_dispatch_partial_grad
    param : &partial_grad_param [combine_weights_out, scatter_index, y_grad, combine_weights_out_grad]
    data_type : x
  optional : y_grad, combine_weights_out_grad
  no_need_buffer : x

- op : moe_gate_dispatch_partial_nosoftmaxtopk_grad
  args : (Tensor combine_weights_out, Tensor scatter_index, Tensor scatter_index_rev, Tensor expert_offset, Tensor expert_nums_local, Tensor y_grad, Tensor combine_weights_out_grad, int64_t k, int64_t capacity, bool use_pad, int64_t expert_start_index, int64_t expert_end_index)
  output : Tensor(x_grad), Tensor(combine_weights_grad)
  infer_meta :
    func : MoeGateDispatchPartialGradInferMeta
    param : [combine_weights_out, scatter_index, y_grad, combine_weights_out_grad, k, capacity, use_pad, expert_start_index, expert_end_index]
  kernel :
    func : moe_gate_dispatch_partial_grad
    param : *partial_grad_param
    data_type : y_grad
    dtypes : *floats
  optional : combine_weights_out_grad
  name_argument : false
  doc : |
    The gradient of `moe_gate_dispatch_partial_nosoftmaxtopk`, for use inside a `PyLayer`.

    An index past the last row of `y_grad` adds nothing to `x_grad`.
  describe :
    combine_weights_out : *saved
    scatter_index : *saved
    scatter_index_rev : &unread The forward op's output. Not read.
    expert_offset : *unread
    expert_nums_local : *unread
    y_grad : *y_grad
    combine_weights_out_grad : *weights_grad_in
    k : *same
    capacity : *same
    use_pad : *same
    expert_start_index : *same
    expert_end_index : *same
    x_grad : *x_grad
    combine_weights_grad : "[S, k] float32; 0 where combine_weights_out is 0."

# ----------------------------------------------------------------------------------------- combine

- op : moe_combine
  args : (Tensor x, Tensor combine_weights, Tensor scatter_index)
  output : Tensor(y)
  infer_meta :
    func : MoeCombineInferMeta
  kernel :
    func : moe_combine
    data_type : x
    dtypes : *floats
  backward : moe_combine_backward
  doc : |
    Sum each token's expert rows, weighted.

    `y[s]` is the sum over j of `combine_weights[s, j] * x[scatter_index[s, j]]`. A pair of weight 0
    adds nothing, even if its row holds NaN. Any other pair whose index is outside x raises on CPU
    and adds nothing on CUDA. Gradients reach `x` and `combine_weights`.
  describe :
    x : &rows "[R, H] expert outputs."
    combine_weights : &combine_weights "[S, k], in x's dtype."
    scatter_index : &combine_index "[S, k] int32 rows of x: the transpose of what the dispatch ops return."
    y : &combined "[S, H], in x's dtype."

- backward_op : moe_combine_backward
  args : (Tensor x, Tensor combine_weights, Tensor scatter_index, Tensor y_grad)
  output : Tensor(x_grad), Tensor(combine_weights_grad)
  infer_meta :
    func : MoeCombineBackwardInferMeta
  kernel :
    func : moe_combine_backward
    data_type : x

- op : moe_combine_grad
  args : (Tensor x, Tensor combine_weights, Tensor scatter_index, Tensor y_grad)
  output : Tensor(x_grad), Tensor(weight_terms)
  infer_meta :
    func : MoeCombineGradInferMeta
  kernel :
    func : moe_combine_grad
    data_type : x
    dtypes : *floats
  name_argument : false
  doc : |
    The gradient of `moe_combine`, for use inside a `PyLayer`.

    Like Paddle's, it leaves the weights' gradient unreduced. Autograd does not build that tensor,
    so it is faster and needs less memory.
  describe :
    x : *same
    combine_weights : *same
    scatter_index : *same
    y_grad : *y_grad
    x_grad : &rows_grad "[R, H]. Pairs that share a row add up; unused rows are 0."
    weight_terms : "[S, k, H], y_grad[s] * x[scatter_index[s, j]], also for weight 0. Sum its last axis."

- op : moe_combine_no_weight
  args : (Tensor x, Tensor combine_weight, Tensor scatter_index, float epsilon = 1e-15)
  output : Tensor(y)
  infer_meta :
    func : MoeCombineNoWeightInferMeta
  kernel :
    func : moe_combine_no_weight
    data_type : x
    dtypes : *floats
  backward : moe_combine_no_weight_grad
  doc : |
    Sum each token's expert rows, unweighted.

    This is `moe_combine` with each weight replaced by 0 or 1. Only `x` gets a gradient.
  describe :
    x : *rows
    combine_weight : *combine_weights
    scatter_index : *combine_index
    epsilon : A pair is left out if its weight's magnitude is at most this, compared in float32.
    y : *combined

- backward_op : moe_combine_no_weight_grad
  args : (Tensor x, Tensor combine_weight, Tensor scatter_index, Tensor y_grad, float epsilon)
  output : Tensor(x_grad)
  infer_meta :
    func : MoeCombineNoWeightGradInferMeta
  kernel :
    func : moe_combine_no_weight_grad
    param : [combine_weight, scatter_index, y_grad, epsilon]
    data_type : x
  no_need_buffer : x
  doc : The gradient of `moe_combine_no_weight`, for use inside a `PyLayer`.
  describe :
    x : &shape_only As in the forward op. Only its shape and dtype are used.
    combine_weight : *same
    scatter_index : *same
    y_grad : *y_grad
    epsilon : *same
    x_grad : *rows_grad

# ---------------------------------------------------------------------------------- loss and norm

- op : cal_aux_loss
  args : (Tensor gate_prob, Tensor dispatch_mask, Tensor tokens_mask, Tensor dispatch_tokens_mask, int64_t num_experts, bool use_group, int64_t moe_k, float clip_min)
  output : Tensor(l_aux_loss), Tensor(seqlen_float), Tensor(ce)
  infer_meta :
    func : CalAuxLossInferMeta
  kernel :
    func : cal_aux_loss
    data_type : gate_prob
    dtypes : *floats
  optional : tokens_mask, dispatch_tokens_mask
  backward : cal_aux_loss_grad
  doc : |
    Compute the load-balancing loss.

        n0   = count of dispatch_tokens_mask, else sum of tokens_mask, else S * E / num_experts
        n    = max(n0, clip_min)
        f    = n0 / max(sum of tokens_mask, clip_min) if both masks are given and M != S, else 1
        g    = num_experts / moe_k if use_group, else num_experts
        ce   = dispatch_mask, summed over its rows, / n
        loss = f * g * sum(ce * gate_prob.sum(0) / n)

    Only the loss passes gradient, and only to `gate_prob`. As in Paddle, the gradient leaves out f.
  describe :
    gate_prob : "[S, E] routing probabilities. The masks do not apply to it: zero unused rows first."
    dispatch_mask : "[E] or [N, E] int64 counts of pairs per expert."
    tokens_mask : "[S] in gate_prob's dtype, or None."
    dispatch_tokens_mask : "[M] bool, or None."
    num_experts : Scales the loss; it need not equal E.
    use_group : Whether to divide the loss by moe_k.
    moe_k : Choices per token.
    clip_min : The floor of the token counts.
    l_aux_loss : The 0-dimensional loss, in gate_prob's dtype like the other outputs.
    seqlen_float : The 0-dimensional n.
    ce : "[E], each expert's pairs per token."

- backward_op : cal_aux_loss_grad
  args : (Tensor gate_prob, Tensor seqlen_float, Tensor ce, Tensor l_aux_loss_grad, int64_t num_experts, bool use_group, int64_t moe_k)
  output : Tensor(gate_prob_grad)
  infer_meta :
    func : CalAuxLossGradInferMeta
  kernel :
    func : cal_aux_loss_grad
    param : [seqlen_float, ce, l_aux_loss_grad, num_experts, use_group, moe_k]
    data_type : gate_prob
  no_need_buffer : gate_prob
  doc : The gradient of `cal_aux_loss`, for use inside a `PyLayer`.
  describe :
    gate_prob : *shape_only
    seqlen_float : *saved
    ce : *saved
    l_aux_loss_grad : The gradient of the loss, one element.
    num_experts : *same
    use_group : *same
    moe_k : *same
    gate_prob_grad : "[S, E], with l_aux_loss_grad * g * ce / n in every row."

- op : fused_rms_norm_ext
  args : (Tensor x, Tensor scale, float epsilon = 1e-5)
  output : Tensor(y), Tensor(invvar)
  infer_meta :
    func : RmsNormInferMeta
  kernel :
    func : rms_norm
    data_type : x
    dtypes : *floats
  backward : fused_rms_norm_ext_grad
  doc : |
    Normalise the last axis by its root mean square, and scale it.

    `x` and `scale` take any mix of float32, float16 and bfloat16, or float64 for both. Gradients
    reach both, from y only.
  describe :
    x : "[..., H], with H at least 1."
    scale : "[H]."
    epsilon : Added to the mean square.
    y : scale * invvar * x, in x's shape and scale's dtype.
    invvar : 1 / sqrt(mean(x * x) + epsilon) for each row, flat; float32, or float64 if x is.

- backward_op : fused_rms_norm_ext_grad
  args : (Tensor x, Tensor scale, Tensor invvar, Tensor y_grad, float epsilon)
  output : Tensor(x_grad), Tensor(scale_grad)
  infer_meta :
    func : RmsNormGradInferMeta
    param : &norm_grad_param [x, scale, invvar, y_grad]
  kernel :
    func : rms_norm_grad
    param : *norm_grad_param
    data_type : x
  doc : The gradient of `fused_rms_norm_ext`, for use inside a `PyLayer`.
  describe :
    x : *same
    scale : *same
    invvar : *saved
    y_grad : The gradient of y, in y's shape and dtype.
    epsilon : Not used, since invvar already holds it.
    x_grad : In x's shape and dtype.
    scale_grad : "[H], in scale's dtype."

# ------------------------------------------------------------------------------------- integer ops

- op : expand_modality_expert_id
  args : (Tensor expert_id, int64_t num_expert_per_modality, int64_t group_size, int64_t modality_offset, bool is_group_expert)
  output : Tensor(expert_id_out)
  infer_meta :
    func : ExpandModalityExpertIdInferMeta
  kernel :
    func : expand_modality_expert_id
    data_type : expert_id
    dtypes : &integers [int32, int64]
  doc : |
    Turn one modality's expert ids into ids among the experts of both modalities.

    Each rank holds n text experts, then n vision experts. For the id e in column j:

        e      = e + j * group_size if is_group_expert
        result = e // n * 2 * n + modality_offset * n + e % n if n > 0, else e

    An id that is negative, or whose result would reach 2^31, raises on CPU and gives -1 on CUDA.
  describe :
    expert_id : "[S, k] ids."
    num_expert_per_modality : One modality's experts per rank, n; 0 for a text-only model.
    group_size : Experts per group.
    modality_offset : 0 for text, 1 for vision.
    is_group_expert : Whether column j holds ids within group j.
    expert_id_out : In expert_id's shape and dtype.

- op : build_src_rank_and_local_expert_id
  args : (Tensor expert_num_global_tensor, int64_t[] expert_num_global, int64_t num_local_experts)
  output : Tensor(src_rank), Tensor(local_expert_id)
  infer_meta :
    func : BuildSrcRankAndLocalExpertIdInferMeta
  kernel :
    func : build_src_rank_and_local_expert_id
    data_type : expert_num_global_tensor
    dtypes : [int64]
  doc : |
    Give each row of a buffer that is grouped by expert its rank and its local expert.

    The counts come twice, so that the output length is known without waiting for the device. If
    the two differ, CPU raises; CUDA follows the tensor, cut or filled with zeros to that length.
  describe :
    expert_num_global_tensor : Rows per expert over all ranks, read flat.
    expert_num_global : The same counts, on the host.
    num_local_experts : Experts per rank.
    src_rank : "[sum of counts] int32, g // num_local_experts for each row of expert g."
    local_expert_id : "[sum of counts] int32, g % num_local_experts."

- op : int_bincount
  args : (Tensor x, int64_t low, int64_t high, DataType dtype = None)
  output : Tensor(out)
  infer_meta :
    func : IntBincountInferMeta
  kernel :
    func : int_bincount
    param : [x, low]
    data_type : x
    dtypes : *integers
  doc : Count the elements equal to each integer in [low, high), ignoring all others.
  describe :
    x : Integers of any shape.
    low : The first value counted. It may be negative.
    high : One past the last value counted.
    dtype : int32 or int64, as a Paddle dtype, NumPy dtype or string; None means x's.
    out : "[high - low] counts."
