#include "ops/saved_part.h"

#include <map>
#include <mutex>
#include <vector>

#include "ops/transfer.h"
#include "ops/view_link.h"

namespace sculler {
namespace {

struct Watched {
  std::mutex mutex;
  std::map<std::pair<const Storage*, const SavedPart*>, std::weak_ptr<SavedPart>> parts;
};

Watched& watched() {
  static auto* const instance = new Watched;  // a tape may outlive static objects
  return *instance;
}

std::vector<std::shared_ptr<SavedPart>> take_parts_of(const Storage* root) {
  std::vector<std::shared_ptr<SavedPart>> taken;
  const std::scoped_lock lock(watched().mutex);
  auto& parts = watched().parts;
  for (auto entry = parts.lower_bound({root, nullptr});
       entry != parts.end() && entry->first.first == root; entry = parts.erase(entry)) {
    if (auto part = entry->second.lock()) taken.push_back(std::move(part));
  }
  return taken;
}

}  // namespace

SavedPart::SavedPart(Storage& root, Tensor snapshot)
    : root_(Ref<Storage>::share(&root)), version_(root.version()), snapshot_(std::move(snapshot)) {}

SavedPart::~SavedPart() {
  const std::scoped_lock lock(watched().mutex);
  watched().parts.erase({root_.get(), this});
}

std::shared_ptr<SavedPart> SavedPart::watch(const Tensor& view, const Tensor& snapshot) {
  if (link_of(view) == nullptr || !view.has_storage() || is_logically_contiguous(view)) return {};
  return watch_any(view, snapshot);
}

std::shared_ptr<SavedPart> SavedPart::watch_any(const Tensor& x, const Tensor& snapshot) {
  auto part = std::make_shared<SavedPart>(versioned_storage(x), snapshot);
  const std::scoped_lock lock(watched().mutex);
  watched().parts[{part->root_.get(), part.get()}] = part;
  return part;
}

void SavedPart::copy_before_write(const Tensor& target) {
  for (const auto& part : take_parts_of(&versioned_storage(target))) {
    if (part->root_->version() != part->version_) continue;  // too late: the tape will say so
    const Tensor copy = contiguous_copy(part->snapshot_);
    TensorImpl& snapshot = part->snapshot_.impl();
    snapshot.storage = copy.impl().storage;
    snapshot.layout = copy.impl().layout;
    snapshot.view = {};
    part->is_copied_ = true;
  }
}

}  // namespace sculler
