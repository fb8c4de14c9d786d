// Translates between TensorFlow's types and the core's.
#pragma once

#include <exception>
#include <memory>
#include <string>

#include "tensorflow/core/framework/op_kernel.h"
#include "tf_ops/core/op.h"

namespace diffops::glue {
namespace tf = tensorflow;

// Runs `body`, and turns what it throws into a status.
template <class Body>
absl::Status Guard(Body body) {
  try {
    return body();
  } catch (const InvalidArgument& error) {
    return absl::InvalidArgumentError(error.what());
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("A diffops kernel ran out of host memory.");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

inline DType ToDType(tf::DataType type) {
  switch (type) {
    case tf::DT_FLOAT:
      return DType::kFloat32;
    case tf::DT_DOUBLE:
      return DType::kFloat64;
    case tf::DT_HALF:
      return DType::kFloat16;
    case tf::DT_BFLOAT16:
      return DType::kBFloat16;
    case tf::DT_INT32:
      return DType::kInt32;
    case tf::DT_INT64:
      return DType::kInt64;
    case tf::DT_INT8:
      return DType::kInt8;
    case tf::DT_UINT8:
      return DType::kUInt8;
    default:
      Refuse("diffops has no kernels for ", tf::DataTypeString(type), ".");
  }
}

template <class Sizes>
Shape ToShape(const Sizes& sizes) {
  return {{sizes.begin(), sizes.end()}};
}

// `find` maps a name to its `const tf::AttrValue*`. Types are left out, as tensors carry them.
template <class Find>
Attributes ToAttributes(const Op& op, Find find) {
  Attributes attributes;
  for (const std::string& spec : op.attributes) {
    const std::string name = spec.substr(0, spec.find(':'));
    const tf::AttrValue* value = find(name);
    if (!value) continue;
    if (value->has_i()) attributes.AddInts(name, {value->i()});
    if (value->has_b()) attributes.AddInts(name, {value->b()});
    if (value->has_f()) attributes.AddFloat(name, value->f());
    if (value->has_s()) attributes.AddString(name, value->s());
    if (value->has_list()) attributes.AddInts(name, ToShape(value->list().i()).sizes);
  }
  return attributes;
}

inline Attributes ToAttributes(const Op& op, const tf::NodeDef& node) {
  return ToAttributes(op, [&](const std::string& name) { return tf::AttrSlice(node).Find(name); });
}

template <class Kernel>
void RegisterKernel(const Op& op, const char* device) {
  tf::kernel_factory::OpKernelRegistrar(
      tf::KernelDefBuilder(op.name.c_str()).Device(device).Build(), op.name,
      +[](tf::OpKernelConstruction* context) -> tf::OpKernel* { return new Kernel(context); });
}

}  // namespace diffops::glue
