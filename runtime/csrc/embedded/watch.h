// Lets Python look at chosen calls before they run. `npu-ops run` finds with this what a card would
// do otherwise, and a call that nobody watches pays nothing.
#pragma once

#include <pybind11/pybind11.h>

#include <map>
#include <set>
#include <string>

namespace npu_ops::embedded {

// By an argument's name, the values that make a call worth a look. Enums are their numbers.
using Triggers = std::map<std::string, std::set<int64_t>>;

// Calls `look` with a dict of the arguments of each call of `overload` on npu, or only of those
// that match one of `triggers`. If it returns a function, that is called with the list of results.
//
// Calls that a shown call makes in turn are not shown, which is all that happens if `look` is None.
// Kernels that are registered later, such as those of our ops, come before the watch.
void Watch(const std::string& overload, pybind11::object look, const Triggers& triggers);

// Whether this thread is within a call that was shown, or within one whose look is None.
bool IsWithinWatchedCall();

// Calls `look` when a tensor is next made, and again each time until it returns without raising.
void WatchNextUse(pybind11::object look);

}  // namespace npu_ops::embedded
