// Layers that do more in training, as an exported model holds them: inactive, but with the settings
// that fine-tuning needs. The ops are in sculler/ops/dormant.h.
#pragma once

namespace sculler {

// Whether this thread captures a model for export, so that such layers should call those ops.
bool is_exporting();
bool exchange_exporting(bool value);

// Makes that true for a scope.
class Exporting {
 public:
  Exporting() = default;
  Exporting(const Exporting&) = delete;
  Exporting& operator=(const Exporting&) = delete;
  ~Exporting() { exchange_exporting(outer_); }

 private:
  bool outer_ = exchange_exporting(true);
};

}  // namespace sculler
