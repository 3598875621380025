// The information in Gaussian mixtures, and its fall. quadrature.py and pair_quadrature.py explain
// the rules. Here even nodes cost a few products each, so far more mixtures take them.
#pragma once

#include "vectors.h"

constexpr int ORDER = 8, RUN = 48, MOST_EVEN = 480, MOST_EVEN_OUTER = 80;
constexpr double ROOT_2_PI = 2.5066282746310002;
// Gauss–Legendre's nodes on [−1, 0], and weights that sum to 1.
constexpr double PLACES[] = {-0.9801449282487681, -0.8983332387068134, -0.7627662049581645,
                             -0.5917173212478249, -0.4082826787521751, -0.2372337950418355,
                             -0.1016667612931866, -0.0198550717512319};
constexpr double SHARES[] = {0.0506142681451881, 0.1111905172266872, 0.1568533229389437,
                             0.1813418916891810, 0.1813418916891810, 0.1568533229389437,
                             0.1111905172266872, 0.0506142681451881};

struct Rule {
  double reach, step, phase, panel;
  int multiple;       // of the even nodes
  double negligible;  // a weight
  double small;       // a result that a difference of entropies would blur
};
constexpr Rule FINE = {7, 0.7, 0.9, 1.2, ORDER, 1e-24, 1e-8};
// Under the pair integral, which subtracts two results of one rule.
constexpr Rule COARSE = {6, 0.8, 1.2, 1.7, 1, 1e-13, -INF};

template <class T> struct Member { T mean, std, weight; };
template <class T> using Mixture = std::vector<Member<T>>;

// The stretch of the line that ends at anchor + right.
struct Panel {
  double anchor = INF, right = INF, width = 0;

  Panel(const Mixture<double>& members, double reach) {
    for (auto& each : members) anchor = least(anchor, each.mean);
    for (auto& each : members) right = least(right, (each.mean - anchor) - reach * each.std);
  }

  double past(const Member<double>& each) const { return (anchor - each.mean) + right; }

  // Becomes the widest next panel that every member not yet passed allows, if there is one.
  bool march(const Mixture<double>& members, double widest, double reach) {
    double narrowest = INF, next = 0, end = INF;
    for (auto& each : members) {
      double allowed = most(widest * each.std, -reach * each.std - past(each));
      if (past(each) < reach * each.std && allowed < narrowest) narrowest = allowed, next = each.mean;
    }
    double left = (anchor - next) + right;
    for (auto& each : members)
      if (past(each) < reach * each.std)
        end = least(end, most(left + widest * each.std, (each.mean - next) - reach * each.std));
    anchor = next, right = end, width = end - left;
    return narrowest < INF;
  }

  // No member can hold the march up for longer than it takes to reach and cross it.
  static size_t limit(size_t members, const Rule& rule) {
    return members * size_t(2 * rule.reach / rule.panel + 4);
  }
};

// Where even nodes start and end, and how fast the members' log densities can part.
template <class T> struct Extent {
  T origin = T{} + INF, narrowest = origin, start = origin, end = -origin, spread = T{};

  Extent(const Mixture<T>& members, double reach) {
    for (auto& each : members) origin = each.weight > 0 ? least(origin, each.mean) : origin;
    T tails[] = {start, end};
    for (auto& [mean, std, weight] : members) {
      narrowest = weight > 0 ? least(narrowest, std) : narrowest;
      T centre = mean - origin;
      start = weight > 0 ? least(start, centre - reach * std) : start;
      end = weight > 0 ? most(end, centre + reach * std) : end;
      tails[0] = weight > 0 ? least(tails[0], centre - 3 * std) : tails[0];
      tails[1] = weight > 0 ? most(tails[1], centre + 3 * std) : tails[1];
    }
    T low[] = {T{} + INF, T{} + INF}, high[] = {T{} - INF, T{} - INF};
    for (auto& [mean, std, weight] : members) {
      T inverse = 1 / std;
      for (int side : {0, 1}) {
        T gradient = (tails[side] - (mean - origin)) * inverse * inverse;
        low[side] = weight > 0 ? least(low[side], gradient) : low[side];
        high[side] = weight > 0 ? most(high[side], gradient) : high[side];
      }
    }
    spread = most(high[0] - low[0], high[1] - low[1]);
  }

  T steps(const Rule& rule) const {
    return (end - start) * most(1 / (rule.step * narrowest), spread / rule.phase);
  }
};

// Integrates one mixture in each lane. It keeps its buffers from call to call.
class Integrator {
  struct Even { Doubles weight, first, stride, log_height, decay; };
  struct Scale { double inverse, log_height; };
  std::vector<Even> evens;
  std::vector<Scale> scales;
  std::vector<Doubles> densities;
  Mixture<double> one;

  // From one even node to the next a density is multiplied by a ratio, and the ratio by a
  // constant. Both start afresh after a run of nodes, before rounding adds up.
  Doubles evenly(const Mixture<Doubles>& members, const Extent<Doubles>& extent, Doubles points) {
    int longest = 0;
    for (int lane = 0; lane < LANES; lane++) longest = std::max(longest, int(points[lane]));
    if (!longest) return Doubles{};
    Doubles step = (extent.end - extent.start) / (points - 1), sum = {};
    evens.clear();
    for (auto& [mean, std, weight] : members) {
      Doubles counted = points > 0 ? weight : Doubles{};
      if (total(counted) == 0) continue;
      Doubles inverse = 1 / std, first = ((extent.origin - mean) + extent.start) * inverse;
      auto kept = [&](Doubles x) { return counted > 0 ? x : Doubles{}; };
      Doubles stride = kept(step * inverse), log_height = kept(log(extent.narrowest * inverse));
      evens.push_back({counted, kept(first), stride, log_height, exp(-stride * stride)});
    }
    for (int done = 0; done < longest; done += RUN) {
      int count = std::min(RUN, longest - done);
      Doubles mixture[RUN], own[RUN];
      for (int k = 0; k < count; k++) mixture[k] = own[k] = Doubles{};
      for (auto [weight, first, stride, log_height, decay] : evens) {
        Doubles z = first + double(done) * stride, bend = stride * stride;
        Doubles log_density = log_height - z * z / 2, change = -z * stride - bend / 2;
        Doubles density = weight * exp(log_density), ratio = exp(change);
        for (int k = 0; k < count; k++) {
          mixture[k] += density, own[k] += density * log_density;
          density *= ratio, ratio *= decay, log_density += change, change -= bend;
        }
      }
      for (int k = 0; k < count; k++)
        sum += double(done + k) < points ? own[k] - mixture[k] * log(mixture[k]) : Doubles{};
    }
    return sum * step / (extent.narrowest * ROOT_2_PI);
  }

  // With a panel's nodes in the lanes. It is careful if it sums divergences.
  double by_panels(const Rule& rule, double unit, bool careful) {
    scales.clear(), densities.resize(one.size());
    for (auto& each : one) scales.push_back({1 / each.std, std::log(unit / each.std)});
    Panel panel(one, rule.reach);
    Doubles sum = {};
    for (auto left = Panel::limit(one.size(), rule); left--;) {
      if (!panel.march(one, rule.panel, rule.reach)) break;
      for (int node = 0; node < ORDER; node += LANES) {
        Doubles places, shares, mixture = {}, own = {};
        for (int lane = 0; lane < LANES; lane++)
          places[lane] = PLACES[node + lane], shares[lane] = SHARES[node + lane];
        places = panel.right + panel.width * places;
        for (size_t i = 0; i < one.size(); i++) {
          Doubles z = ((panel.anchor - one[i].mean) + places) * scales[i].inverse;
          Doubles log_density = scales[i].log_height - least(z * z, all(1600)) / 2;
          Doubles share = one[i].weight * (densities[i] = exp(log_density));
          mixture += share, own += share * log_density;
        }
        Doubles terms = careful ? Doubles{} : own - mixture * log(mixture);
        for (size_t i = 0; careful && i < one.size(); i++)
          terms += one[i].weight * divergence<double>(densities[i], mixture);
        sum += terms * shares * (panel.width / unit);
      }
    }
    return total(sum) / ROOT_2_PI;
  }

 public:
  // It drops negligible members, and normalises the others' weights.
  Doubles information(Mixture<Doubles>& members, const Rule& rule) {
    Doubles mass = {}, count = {}, poison = {}, points;
    for (auto& [mean, std, weight] : members) {
      poison += std > 0 ? (mean + std + weight) * 0 : all(NAN);
      weight = weight > rule.negligible ? weight : Doubles{};
      mass += weight, count += weight > 0 ? all(1) : Doubles{};
    }
    Doubles scale = 1 / mass;
    for (auto& each : members) each.weight *= scale;
    count = poison == 0 ? count : Doubles{};
    Extent<Doubles> extent(members, rule.reach);
    Doubles wanted = (extent.steps(rule) + 1) / double(rule.multiple);
    for (int lane = 0; lane < LANES; lane++) {
      double nodes = rule.multiple * std::ceil(wanted[lane]);
      points[lane] = count[lane] > 1 && nodes <= MOST_EVEN ? nodes : 0;
    }
    Doubles result = evenly(members, extent, points);
    result = points > 0 ? result : Doubles{};
    for (int lane = 0; lane < LANES; lane++) {
      if (count[lane] < 2 || (points[lane] && result[lane] >= rule.small)) continue;
      one.clear();
      for (auto& [mean, std, weight] : members)
        if (weight[lane] > 0) one.push_back({mean[lane], std[lane], weight[lane]});
      if (!points[lane]) result[lane] = by_panels(rule, extent.narrowest[lane], false);
      if (result[lane] < rule.small) result[lane] = by_panels(rule, extent.narrowest[lane], true);
    }
    return result + poison;
  }
};

// One member of pair_quadrature.Pairs.
struct Pair { double mean, std, target_mean, loading, conditional_std, weight; };

class PairIntegrator {
  struct Node { double anchor, offset, width; };
  Integrator inner;
  Mixture<Doubles> given;
  Mixture<double> features;
  std::vector<Node> nodes;

  void add_dips(const std::vector<Pair>& pairs) {
    for (auto a = pairs.begin(); a != pairs.end(); a++)
      for (auto b = a + 1; b != pairs.end() && a->weight > 1e-10; b++) {
        double closing = a->loading / a->std - b->loading / b->std;
        double width = 1.25 * std::hypot(a->conditional_std, b->conditional_std) / std::abs(closing);
        if (!(width < least(a->std, b->std) && b->weight > 1e-10)) continue;
        double gap = b->target_mean + b->loading / b->std * (a->mean - b->mean) - a->target_mean;
        double centre = a->mean + gap / closing;
        auto near = [&](auto c) { return std::abs(centre - c->mean) < COARSE.reach * (c->std + width); };
        if (near(a) && near(b)) features.push_back({centre, width, 1});
      }
  }

  void place_nodes(const std::vector<Pair>& pairs) {
    double low = INF, high = -INF, sharpest = INF;
    features.clear(), nodes.clear();
    for (auto& each : pairs) {
      features.push_back({each.mean, each.std, each.weight});
      low = least(low, each.loading / each.std), high = most(high, each.loading / each.std);
      sharpest = least(sharpest, each.conditional_std);
    }
    Extent<double> extent(features, COARSE.reach);
    extent.spread += 3 * (high - low) / sharpest;
    if (double steps = std::ceil(extent.steps(COARSE)); steps < MOST_EVEN_OUTER) {
      double step = (extent.end - extent.start) / steps;
      for (int k = 0; k <= steps; k++) nodes.push_back({extent.origin, extent.start + k * step, step});
      return;
    }
    Panel panel(features, COARSE.reach);
    add_dips(pairs);
    auto ahead = [&](auto& each) { return panel.past(each) < COARSE.reach * each.std; };
    for (auto left = Panel::limit(features.size(), COARSE); left--;) {
      if (std::none_of(features.begin(), features.begin() + pairs.size(), ahead)) break;
      panel.march(features, COARSE.panel, COARSE.reach);
      for (int k = 0; k < ORDER; k++)
        nodes.push_back({panel.anchor, panel.right + panel.width * PLACES[k], panel.width * SHARES[k]});
    }
  }

 public:
  // I(component; Y) − I(component; Y | Z). It drops negligible members.
  double fall(std::vector<Pair>& pairs) {
    for (auto& [mean, std, target_mean, loading, conditional_std, weight] : pairs)
      if (!(std > 0 && std::isfinite(mean + std + target_mean + loading + conditional_std + weight)))
        return NAN;
    auto negligible = [](auto& each) { return each.weight <= COARSE.negligible; };
    pairs.erase(std::remove_if(pairs.begin(), pairs.end(), negligible), pairs.end());
    if (pairs.size() < 2) return 0;
    given.clear();
    for (auto& each : pairs) {
      double std = std::hypot(each.loading, each.conditional_std);
      given.push_back({all(each.target_mean), all(std), all(each.weight)});
    }
    double before = inner.information(given, COARSE)[0];
    place_nodes(pairs);
    while (nodes.size() % LANES) nodes.push_back({nodes.back().anchor, nodes.back().offset, 0});
    Doubles sum = {};
    for (size_t first = 0; first < nodes.size(); first += LANES) {
      Doubles anchor, offset, width, mass = {};
      for (int lane = 0; lane < LANES; lane++) {
        auto& node = nodes[first + lane];
        anchor[lane] = node.anchor, offset[lane] = node.offset, width[lane] = node.width;
      }
      for (size_t i = 0; i < pairs.size(); i++) {
        auto& each = pairs[i];
        double inverse = 1 / each.std;
        Doubles u = ((anchor - each.mean) + offset) * inverse;
        // Left as a mass, so that a member is dropped wherever it adds nothing to the whole.
        Doubles share = exp(-u * u / 2) * width * (each.weight * inverse / ROOT_2_PI);
        given[i] = {each.target_mean + each.loading * u, all(each.conditional_std), share};
        mass += share;
      }
      sum += mass * (before - inner.information(given, COARSE));
    }
    return total(sum);
  }
};
