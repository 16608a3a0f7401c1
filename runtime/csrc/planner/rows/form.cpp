#include "planner/rows/form.h"

#include <algorithm>

namespace npu_ops::planner::rows {
namespace {

// A form is priced if its further detours take at most this share of the launch's elements.
constexpr int kElementsPerDetour = 8;

// The launch's axes from `begin` to `end`, as `count` axes. The last takes any that are left over.
std::vector<Axis> Group(const Launch& launch, int begin, int end, int count) {
  std::vector<Axis> axes(count);
  int64_t position_step = begin == 0 ? 1 : 0;
  for (int index = begin; index < end; ++index) {
    Axis& axis = axes[std::min(index - begin, count - 1)];
    if (axis.begin == axis.end) axis = {index, index, 1, position_step};
    ++axis.end;
    axis.size *= launch.sizes[index];
    position_step *= launch.sizes[index];
  }
  return axes;
}

bool Moves(const Operand& operand, const Axis& axis) {
  return std::any_of(operand.strides + axis.begin, operand.strides + axis.end,
                     [](int64_t stride) { return stride != 0; });
}

bool StepsEvenly(const Launch& launch, const Operand& operand, const Axis& axis) {
  for (int i = axis.begin + 1; i < axis.end; ++i) {
    if (operand.strides[i] != operand.strides[i - 1] * launch.sizes[i - 1]) return false;
  }
  return true;
}

// Sets the shape of the operand's copies. Returns whether its strides allow them.
bool ChooseShape(const Form& form, Access& access) {
  if (access.per_row) {
    const int64_t stride = access.strides[kBand];
    access.shape = form.has_bands() && stride == 0 ? kOneValue : kOnePerRow;
    return !form.has_bands() || stride <= 1;
  }
  const bool has_lines = form.orientation != Orientation::kOneRow;
  const int64_t lane = access.strides[form.width_loop()];
  const int64_t line = has_lines ? access.strides[form.line_loop()] : 0;
  if (lane == 0) {
    access.shape = line == 0 ? kOneValue : kOnePerLine;
    return line <= 1;
  }
  access.shape = has_lines && line == 0 ? kOneLine : kSlab;
  return lane == 1 && (line == 0 || (line >= form.axes[form.width_loop()].size &&
                                     line * ElementSize(access.dtype) <= UINT32_MAX));
}

Access AccessOf(const Launch& launch, const Form& form, const Operand& operand, bool per_row,
                bool is_output) {
  Access access{.is_tensor = operand.is_tensor(), .per_row = per_row};
  if (!access.is_tensor) return access;
  access.dtype = operand.dtype;
  uint32_t moving = 0;
  for (int loop = per_row ? kBand : 0; loop < kAxisLoops; ++loop) {
    const Axis& axis = form.axes[loop];
    if (axis.size == 1) continue;
    access.strides[loop] = operand.strides[axis.begin];
    access.detours |= !StepsEvenly(launch, operand, axis);
    const bool moves = Moves(operand, axis);
    access.detours |= is_output && !moves;
    // An output that is per row is small, so the detour's step does all of its sums.
    if (moves || (is_output && per_row)) {
      moving |= 1u << loop;
    } else if (is_output) {
      access.summed |= 1u << loop;
    }
  }
  if (!access.detours && ChooseShape(form, access)) return access;

  access.detours = true;
  access.dtype = NPU_OPS_FLOAT32;
  for (const Loop loop :
       {form.width_loop(), form.line_loop(), kInner, kOuter, kBand, kSecond, kThird}) {
    if ((moving >> loop & 1) == 0) continue;
    moving &= ~(1u << loop);
    access.strides[loop] = access.elements;
    access.elements *= form.axes[loop].size;
  }
  // Only a line of more than 4 GiB fails here, and a form of single lines then takes its place.
  if (!ChooseShape(form, access)) access.elements = INT64_MAX / 64;
  return access;
}

int64_t DetouringElements(const Form& form) {
  int64_t elements = 0;
  for (const auto* side : {&form.inputs, &form.outputs}) {
    for (const Access& access : *side) elements += access.detours ? access.elements : 0;
  }
  return elements;
}

}  // namespace

std::vector<Form> FormsOf(const Launch& launch) {
  const Kernel& kernel = *launch.kernel;
  const std::vector<Axis> row = Group(launch, 0, launch.row_axes, kBand);
  const std::vector<Axis> outer = Group(launch, launch.row_axes, launch.rank, kAxisLoops - kBand);
  std::vector<Form> forms;
  const auto add = [&](Orientation orientation, int inner, int band) {
    Form form{orientation, {row[inner], row[1 - inner], outer[0], outer[1], outer[2]}, {}, {}};
    std::rotate(&form.axes[kBand], &form.axes[kBand + band], &form.axes[kBand + band] + 1);
    for (int i = 0; i < kernel.inputs; ++i) {
      form.inputs.push_back(AccessOf(launch, form, launch.inputs[i], kernel.IsPerRow(i), false));
    }
    for (int i = 0; i < kernel.outputs; ++i) {
      const bool per_row = kernel.row_outputs >> i & 1;
      form.outputs.push_back(AccessOf(launch, form, launch.outputs[i], per_row, true));
    }
    forms.push_back(std::move(form));
  };
  for (int inner = 0; inner < kBand && row[inner].size > 1; ++inner) {
    for (int band = 0; band < std::ssize(outer); ++band) {
      if (band > 0 && outer[band].size == 1) break;
      if (outer[band].size > 1) add(Orientation::kAlong, inner, band);
      if (outer[band].size > 1) add(Orientation::kAcross, inner, band);
      if (row[1].size > 1) add(Orientation::kWithin, inner, band);
      add(Orientation::kOneRow, inner, band);
    }
  }
  const int64_t least = DetouringElements(std::ranges::min(forms, {}, DetouringElements));
  std::erase_if(forms, [&](const Form& form) {
    return DetouringElements(form) > least + launch.elements() / kElementsPerDetour;
  });
  return forms;
}

}  // namespace npu_ops::planner::rows
