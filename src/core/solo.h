// Doing parallel work without the pool.
#pragma once

namespace sculler {

// While it lives, this thread runs all the parts of its parallel regions itself. The parts are the
// same as ever, and so are the bits of the results.
class Solo {
 public:
  explicit Solo(bool is_on = true);
  Solo(const Solo&) = delete;
  Solo& operator=(const Solo&) = delete;
  ~Solo();

 private:
  bool outer_;
};

}  // namespace sculler
