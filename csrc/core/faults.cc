#include "core/faults.h"

#include <string_view>

#include "core/errors.h"

namespace pmo {
namespace {

// {n} is value n, and {a} the argument.
std::string_view FormatOf(const FaultRecord& record) {
  switch (record.fault) {
    case Fault::kNone:
      break;
    case Fault::kExpertId:
      return "{a} must hold -1 or an expert in [0, {0}), but holds {1} for token {2}";
    case Fault::kRepeatedExpert:
      return "{a} must name an expert at most once for each token, but repeats {1} for token {2}";
    case Fault::kMaskValue:
      return "{a} must hold only 0 and 1 as a mask, but holds {0} for token {1}. For expert ids, "
             "pass map_type='index'";
    case Fault::kDeclaredCount:
      return "tokens_per_expert must cover the {0} tokens of expert {2}, but gives it {1}";
    case Fault::kBufferSize:
      return "override_buffer_size must be at least the {0} rows that the experts need with their "
             "padding, but received {1}";
    case Fault::kUnzippedRows:
      return "total_unzipped_tokens_num must be at least the {0} rows that the tokens need, but "
             "received {1}";
    case Fault::kRowsPerExpert:
      return "token_max_per_expert must cover the {0} rows of expert {2}, but received {1}";
    case Fault::kMaxRows:
      return "max_rows must cover the {0} pairs that have an expert, but received {1}";
    case Fault::kNoOutTokens:
      return "num_out_tokens must be above 0 for a mask that routes any token, but received {1}";
    case Fault::kSlotCount:
      return "{a} must end each row with a count in [0, {0}], but holds {1} for token {2}";
    case Fault::kListedExpert:
      return "{a} must list experts in [0, {0}), but holds {1} for token {2}";
    case Fault::kMapRow:
      return "{a} must hold -1 or a row in [{0}, {1}), but holds {2} for token {3}";
    case Fault::kPaddedMapRow:
      return "{a} must hold -1 or a row in [{0}, {1}) once pad_offsets is added, but holds {2} for "
             "token {3}";
    case Fault::kRepeatedRow:
      return "{a} must name a row at most once, but repeats {0} for token {1}";
    case Fault::kLiveIndex:
      return "{a} must lie in [0, {0}) wherever the weight is not 0, but is {1} for choice {2} of "
             "token {3}";
    case Fault::kZippedRow:
      return "{a} must be below zipped_rows = {0}, but holds {1} at place {2}";
    case Fault::kGroupSize:  // a third value is the caller's own limit
      if (record.values[2]) return "{a} must hold sizes in [0, {2}), but {a}[{0}] is {1}";
      return "{a} must hold sizes in [0, 2^30), but {a}[{0}] is {1}";
    case Fault::kGroupTotal:
      return "{a} must add up to at most the {0} rows that they cut, but add up to {1}";
    case Fault::kPaddedGroupTotal:
      return "{a}, each rounded up to a multiple of {2}, must add up to at most the {0} rows that "
             "they cut, but add up to {1}";
    case Fault::kLabel:
      return "{a} must hold -1 or an expert below {0}, but row {1} has {2}";
    case Fault::kLabelBlock:
      return "{a} must begin an expert only at a multiple of {0} rows, but row {1} has {2} in a "
             "block that begins with {3}";
    case Fault::kSplitSize:
      return "split_sizes must be at least 0 and add up to at most T = {0}, but holds {1} for "
             "chunk {2}, with {3} rows left";
    case Fault::kChunkOrder:
      return "{a} must name each chunk in [0, {0}) once, but holds {1} at place {2}";
    case Fault::kModalityId:
      return "{a} must be at least 0 and expand to less than 2^31, but is {0} for choice {1} of "
             "token {2}";
    case Fault::kCountMismatch:
      return "{a} must equal its tensor, but element {0} is {1} and the tensor's is {2}";
  }
  return "";
}

}  // namespace

std::string MessageOf(const FaultRecord& record) {
  std::string message;
  std::string_view rest = FormatOf(record);
  for (size_t brace; (brace = rest.find('{')) != rest.npos; rest.remove_prefix(brace + 3)) {
    const char field = rest[brace + 1];
    message += rest.substr(0, brace);
    message += field == 'a' ? record.argument : std::to_string(record.values[field - '0']);
  }
  return message += rest;
}

void ThrowFault(const FaultRecord& record) { throw Error(ErrorKind::kValue, MessageOf(record)); }

}  // namespace pmo
