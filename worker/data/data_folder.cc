#include "worker/data/data_folder.h"

#include "common/error.h"
#include "common/storage/file.h"
#include "worker/data/sources.h"

namespace weft {

namespace fs = std::filesystem;

DataFolder::DataFolder(fs::path root, Reach reach) : root_(std::move(root)), reach_(reach) {
  std::error_code error;
  if (reach_ == Reach::kInside && !fs::is_directory(root_, error))
    throw InputError("--data {} is not a folder", root_.string());
}

fs::path DataFolder::find(const std::string& name) const {
  fs::path path = root_ / name;
  if (reach_ == Reach::kAnywhere) return path;
  std::error_code error;
  const fs::path root = fs::canonical(root_);
  // With links followed. The same words whether or not the file exists, so that they reveal nothing.
  const fs::path real = fs::weakly_canonical(fs::absolute(path), error);
  if (error || name.contains('\0') || std::ranges::mismatch(root, real).in1 != root.end()) {
    throw InputError("{:?} is outside this node's data folder, {}; a cluster's jobs may read only under it", name,
                     root.string());
  }
  // Opening a pipe would wait for ever.
  if (fs::is_other(path, error)) throw InputError("{} is not a plain file", path.string());
  return path;
}

std::shared_ptr<const JobData> DataFolder::open(const proto::Job& job) {
  std::string settings = job.data().SerializeAsString();
  if (job.data().train().has_random() || job.data().test().has_random() || job.data().has_holdout()) {
    settings += fmt::format(" {} {}", job.seed(), job.batch_size());
  }
  if (job.data().train().has_csv() || job.data().train().has_images())
    settings += fmt::format(" {}", static_cast<int>(label_use(job.net())));
  const std::scoped_lock lock(mutex_);
  const auto unchanged = [](const auto& file) { return file_version(file.first) == file.second; };
  if (last_ && settings == last_settings_ && std::ranges::all_of(last_versions_, unchanged) &&
      last_->train.is_current() && (!last_->test || last_->test->is_current()))
    return last_;

  last_.reset();
  last_versions_.clear();
  last_settings_ = std::move(settings);
  const auto data = std::make_shared<JobData>(read_job_data(job, [&](const std::string& name) {
    fs::path path = find(name);
    last_versions_[path] = file_version(path);
    return path;
  }));
  data->shape.set_folder(fs::weakly_canonical(fs::absolute(root_ / ".")).string());
  return last_ = data;
}

}  // namespace weft
